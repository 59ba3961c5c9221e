"""Executes MATMUL."""

import numpy as np

from oprig_simulators.tosa.checks import check_output_shape, check_rank, check_shape, zero_point
from oprig_simulators.tosa.dtypes import Array
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator
from oprig_simulators.tosa.operators.dot_product import ACCUMULATORS, plan


def matmul(node: Node, a: Array, b: Array, a_zp: Array, b_zp: Array) -> Array:
    check_rank(a, 3, "A")
    check_rank(b, 3, "B")
    batch, height, channels = a.shape
    width = b.shape[2]
    check_shape(b, (batch, channels, width), "B")
    check_output_shape(node, (batch, height, width))
    # The 1.0 pseudocode has this test inverted. Its comment and the reference model agree with us.
    a_zero = zero_point(a_zp, node.input.type, "A_zp")
    b_zero = zero_point(b_zp, node.input.type, "B_zp")

    sums = plan(a, a_zero, b, b_zero, terms=channels, acc_type=node.output.type)
    total = np.zeros(node.output.shape, sums.total_dtype)
    sums.add_matmul(total, sums.operand(a, a_zero), sums.operand(b, b_zero))
    return total


_TYPES = [(in_t, out_t) for in_t, accumulators in ACCUMULATORS.items() for out_t in accumulators]

OPERATORS = {"MATMUL": Operator(matmul, "in in in in -> out", _TYPES)}
