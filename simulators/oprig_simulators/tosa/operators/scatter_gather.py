"""Executes GATHER and SCATTER."""

import numpy as np

from oprig_simulators.tosa.checks import (
    check_output_shape,
    check_rank,
    check_shape,
    require,
    require_within,
)
from oprig_simulators.tosa.dtypes import Array
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.data_layout import MOVABLE
from oprig_simulators.tosa.operators.definition import Operator


def gather(node: Node, values: Array, indices: Array) -> Array:
    rows = _rows(values, indices)
    check_output_shape(node, (*indices.shape, values.shape[2]))
    return values[rows]


def scatter(_node: Node, values_in: Array, indices: Array, x: Array) -> Array:
    rows = _rows(values_in, indices)
    check_shape(x, (*indices.shape, values_in.shape[2]), "input")
    in_order = np.sort(indices)
    require(in_order[:, 1:] != in_order[:, :-1], "no index is repeated", in_order[:, 1:])
    values_out = values_in.copy()
    values_out[rows] = x
    return values_out


def _rows(values: Array, indices: Array) -> tuple[Array, Array]:
    check_rank(values, 3, "values")
    check_rank(indices, 2, "indices")
    batch, row_count, _ = values.shape
    check_shape(indices, (batch, indices.shape[1]), "indices")
    require_within(indices, 0, row_count - 1, "index")
    return np.arange(batch)[:, None], indices


# BOOL is not in 1.0 for these two, but the reference model accepts it.
OPERATORS = {
    "GATHER": Operator(gather, "t INT32 -> t", MOVABLE),
    "SCATTER": Operator(scatter, "t INT32 t -> t", MOVABLE),
}
