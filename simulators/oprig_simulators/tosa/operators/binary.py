"""Executes the elementwise operators that broadcast, from arithmetic to SELECT."""

from collections.abc import Callable

import numpy as np

from oprig_simulators.errors import Fault
from oprig_simulators.tosa.checks import (
    check_output_shape,
    check_shape,
    ignores_nan,
    require,
    require_fits,
    require_within,
)
from oprig_simulators.tosa.dtypes import BOOL, FLOATS, INT32, INTEGERS, Array, widen
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator

Binary = Callable[[Node, Array, Array], Array]


def _check_broadcast(node: Node, *operands: Array) -> None:
    """Unlike numpy, TOSA only broadcasts between equal ranks."""
    shapes = [operand.shape for operand in operands]
    same_rank = len({len(shape) for shape in shapes}) == 1
    if not same_rank or any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True)):
        raise Fault(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    check_output_shape(node, np.broadcast_shapes(*shapes))


def _exact(function: np.ufunc) -> Binary:
    """Defines an operator that can neither round nor overflow."""

    def apply(node: Node, a: Array, b: Array) -> Array:
        _check_broadcast(node, a, b)
        result: Array = function(a, b)
        return result

    return apply


def _arithmetic(function: np.ufunc) -> Binary:
    def apply(node: Node, a: Array, b: Array) -> Array:
        _check_broadcast(node, a, b)
        result: Array = function(widen(a), widen(b))
        if node.output.type is INT32:
            require_fits(result, INT32, "result")
        return result

    return apply


def _extreme(propagating: np.ufunc, ignoring: np.ufunc) -> Binary:
    def apply(node: Node, a: Array, b: Array) -> Array:
        return _arithmetic(ignoring if ignores_nan(node) else propagating)(node, a, b)

    return apply


def mul(node: Node, a: Array, b: Array, shift: Array) -> Array:
    _check_broadcast(node, a, b)
    check_shape(shift, (1,), "shift")
    require_within(shift, 0, 63 if node.input.type is INT32 else 0, "shift")
    product: Array = widen(a) * widen(b)
    if shift[0] == 0:
        # An INT32 product keeps its low 32 bits: this overflow is defined.
        return product
    # In two steps, since adding half first can overflow 64 bits.
    result = ((product >> (int(shift[0]) - 1)) + 1) >> 1
    require_fits(result, INT32, "result")
    return result


def intdiv(node: Node, a: Array, b: Array) -> Array:
    _check_broadcast(node, a, b)
    require(b != 0, "input2 != 0", b)
    a, b = widen(a), widen(b)
    # Towards zero, where numpy's division goes down.
    quotient: Array = (a - np.fmod(a, b)) // b
    require_fits(quotient, INT32, "result")
    return quotient


def pow_(node: Node, a: Array, b: Array) -> Array:
    _check_broadcast(node, a, b)
    a, b = widen(a), widen(b)
    require(np.isfinite(a), "input1 is finite", a)
    require(np.isfinite(b), "input2 is finite", b)
    require(a >= 0, "input1 >= 0", a)
    require((a > 0) | (b > 0), "input2 > 0 where input1 is 0", b)
    return a**b


def _check_shift(node: Node, value: Array, amount: Array) -> None:
    _check_broadcast(node, value, amount)
    require_within(amount, 0, node.input.type.bits - 1, "shift")


def logical_left_shift(node: Node, value: Array, amount: Array) -> Array:
    _check_shift(node, value, amount)
    result: Array = widen(value) << amount
    return result


def logical_right_shift(node: Node, value: Array, amount: Array) -> Array:
    _check_shift(node, value, amount)
    unsigned = widen(value) & ((1 << node.input.type.bits) - 1)
    result: Array = unsigned >> amount
    return result


def arithmetic_right_shift(node: Node, value: Array, amount: Array) -> Array:
    _check_shift(node, value, amount)
    half = (1 << widen(amount)) >> 1 if node.attributes.round else 0
    result: Array = (widen(value) + half) >> amount
    return result


def select(node: Node, condition: Array, a: Array, b: Array) -> Array:
    _check_broadcast(node, condition, a, b)
    return np.where(condition, a, b)


_NUMBERS = (INT32, *FLOATS)
_PRODUCTS = (*((type_, INT32) for type_ in INTEGERS), *((type_, type_) for type_ in FLOATS))

OPERATORS = {
    "ADD": Operator(_arithmetic(np.add), "t t -> t", _NUMBERS),
    "SUB": Operator(_arithmetic(np.subtract), "t t -> t", _NUMBERS),
    "MUL": Operator(mul, "in in INT8 -> out", _PRODUCTS),
    "INTDIV": Operator(intdiv, "t t -> t", [INT32]),
    "POW": Operator(pow_, "t t -> t", FLOATS),
    "MAXIMUM": Operator(_extreme(np.maximum, np.fmax), "t t -> t", _NUMBERS),
    "MINIMUM": Operator(_extreme(np.minimum, np.fmin), "t t -> t", _NUMBERS),
    "BITWISE_AND": Operator(_exact(np.bitwise_and), "t t -> t", INTEGERS),
    "BITWISE_OR": Operator(_exact(np.bitwise_or), "t t -> t", INTEGERS),
    "BITWISE_XOR": Operator(_exact(np.bitwise_xor), "t t -> t", INTEGERS),
    "LOGICAL_AND": Operator(_exact(np.logical_and), "t t -> t", [BOOL]),
    "LOGICAL_OR": Operator(_exact(np.logical_or), "t t -> t", [BOOL]),
    "LOGICAL_XOR": Operator(_exact(np.logical_xor), "t t -> t", [BOOL]),
    "LOGICAL_LEFT_SHIFT": Operator(logical_left_shift, "t t -> t", INTEGERS),
    "LOGICAL_RIGHT_SHIFT": Operator(logical_right_shift, "t t -> t", INTEGERS),
    "ARITHMETIC_RIGHT_SHIFT": Operator(arithmetic_right_shift, "t t -> t", INTEGERS),
    "EQUAL": Operator(_exact(np.equal), "t t -> BOOL", _NUMBERS),
    "GREATER": Operator(_exact(np.greater), "t t -> BOOL", _NUMBERS),
    "GREATER_EQUAL": Operator(_exact(np.greater_equal), "t t -> BOOL", _NUMBERS),
    "SELECT": Operator(select, "BOOL t t -> t", (BOOL, *INTEGERS, *FLOATS)),
}
