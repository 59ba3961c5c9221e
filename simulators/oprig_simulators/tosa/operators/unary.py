"""Executes the elementwise operators of one tensor, the activation functions and TABLE."""

import math
from collections.abc import Callable

import numpy as np

from oprig_simulators.tosa.checks import (
    check_shape,
    error_if,
    ignores_nan,
    require_fits,
    zero_point,
)
from oprig_simulators.tosa.dtypes import (
    BOOL,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INTEGERS,
    Array,
    decode,
    widen,
)
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator


def _float_function(function: Callable[[Array], Array]) -> Operator:
    return Operator(lambda _node, x: function(widen(x)), "t -> t", FLOATS)


def _erf(x: Array) -> Array:
    # numpy has no erf, and the C library's is more exact than a short formula.
    return np.fromiter(map(math.erf, x.ravel().data), np.float64, x.size).reshape(x.shape)


def invert(_node: Node, x: Array) -> Array:
    return ~x


def abs_(node: Node, x: Array) -> Array:
    result: Array = np.abs(widen(x))
    if node.output.type is INT32:
        require_fits(result, INT32, "result")
    return result


def clz(_node: Node, x: Array) -> Array:
    bit_length: Array = np.frexp(x.astype(np.uint32).astype(np.float64))[1]
    return 32 - bit_length


def negate(node: Node, x: Array, input_zp: Array, output_zp: Array) -> Array:
    type_ = node.output.type
    offset = zero_point(input_zp, type_, "input1_zp") + zero_point(output_zp, type_, "output_zp")
    if type_.is_float:
        return -widen(x)
    result = offset - widen(x)
    require_fits(result, INT32, "result")
    return np.clip(result, type_.minimum, type_.maximum)


def clamp(node: Node, x: Array) -> Array:
    type_ = node.output.type
    low = decode(memoryview(node.attributes.min_val), type_, 1)
    high = decode(memoryview(node.attributes.max_val), type_, 1)
    if type_.is_float:
        x, low, high = widen(x), widen(low), widen(high)
    # Written so that a NaN bound fails too.
    error_if(not low[0] <= high[0], f"min_val {low[0]} must not exceed max_val {high[0]}")
    if ignores_nan(node):
        x = np.fmax(x, low[0])
    result: Array = np.clip(x, low[0], high[0])
    return result


def table(node: Node, x: Array, entries: Array) -> Array:
    if node.input.type is INT8:
        check_shape(entries, (256,), "table")
        return entries.take(widen(x) + 128)
    check_shape(entries, (513,), "table")
    # The upper 9 bits choose an entry, and the lower 7 interpolate towards the next.
    index = (widen(x) + 32768) >> 7
    entries = widen(entries)
    slope = np.diff(entries).take(index)
    require_fits(slope, INT16, "slope")
    result: Array = (entries.take(index) << 7) + slope * (x & 0x7F)
    return result


OPERATORS = {
    "ABS": Operator(abs_, "t -> t", (INT32, *FLOATS)),
    "BITWISE_NOT": Operator(invert, "t -> t", INTEGERS),
    "LOGICAL_NOT": Operator(invert, "t -> t", [BOOL]),
    "CLZ": Operator(clz, "t -> t", [INT32]),
    "NEGATE": Operator(negate, "t t t -> t", (*INTEGERS, *FLOATS)),
    "CLAMP": Operator(clamp, "t -> t", (INT8, INT16, *FLOATS)),
    "TABLE": Operator(table, "in in -> out", [(INT8, INT8), (INT16, INT32)]),
    "CEIL": _float_function(np.ceil),
    "COS": _float_function(np.cos),
    "ERF": _float_function(_erf),
    "EXP": _float_function(np.exp),
    "FLOOR": _float_function(np.floor),
    "LOG": _float_function(np.log),
    "RECIPROCAL": _float_function(np.reciprocal),
    "RSQRT": _float_function(lambda x: 1 / np.sqrt(x)),
    "SIGMOID": _float_function(lambda x: 1 / (1 + np.exp(-x))),
    "SIN": _float_function(np.sin),
    "TANH": _float_function(np.tanh),
}
