"""Executes reductions along one axis, and ARGMAX."""

from collections.abc import Callable

import numpy as np

from oprig_simulators.tosa.checks import checked_axis, ignores_nan, require_fits
from oprig_simulators.tosa.dtypes import (
    BOOL,
    FLOATS,
    FP8S,
    INT8,
    INT16,
    INT32,
    INTEGERS,
    Array,
    widen,
)
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator

Reduction = Callable[[Node, Array], Array]


def _reduce(function: np.ufunc, node: Node, x: Array) -> Array:
    values = widen(x) if node.input.type.is_float else x
    result: Array = function.reduce(values, axis=checked_axis(node), keepdims=True)
    return result


def _plain(function: np.ufunc) -> Reduction:
    return lambda node, x: _reduce(function, node, x)


def _extreme(propagating: np.ufunc, ignoring: np.ufunc) -> Reduction:
    return lambda node, x: _reduce(ignoring if ignores_nan(node) else propagating, node, x)


_reduce_max = _extreme(np.maximum, np.fmax)
_reduce_min = _extreme(np.minimum, np.fmin)


def reduce_sum(node: Node, x: Array) -> Array:
    if node.input.type.is_float:
        return _reduce(np.add, node, x)
    axis = checked_axis(node)
    # The specification checks the accumulator after every term, not only the last.
    sums = x.cumsum(axis, dtype=np.int64)
    require_fits(sums, INT32, "accumulator")
    return sums.take([-1], axis)


def argmax(node: Node, x: Array) -> Array:
    values, largest = widen(x), _reduce_max(node, x)
    # The first to equal the maximum, where NaN equals NaN.
    is_largest = (values == largest) | (np.isnan(values) & np.isnan(largest))
    index: Array = is_largest.argmax(node.attributes.axis)
    return index


OPERATORS = {
    "ARGMAX": Operator(argmax, "t -> INT32", (INT8, INT16, *FP8S, *FLOATS)),
    "REDUCE_ALL": Operator(_plain(np.logical_and), "t -> t", [BOOL]),
    "REDUCE_ANY": Operator(_plain(np.logical_or), "t -> t", [BOOL]),
    "REDUCE_MAX": Operator(_reduce_max, "t -> t", (*INTEGERS, *FLOATS)),
    "REDUCE_MIN": Operator(_reduce_min, "t -> t", (*INTEGERS, *FLOATS)),
    "REDUCE_PRODUCT": Operator(_plain(np.multiply), "t -> t", FLOATS),
    "REDUCE_SUM": Operator(reduce_sum, "t -> t", (INT32, *FLOATS)),
}
