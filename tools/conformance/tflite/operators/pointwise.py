"""Operators that work on each element by itself."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tools.conformance.tflite.building import Tensor
from tools.conformance.tflite.drawing import Draw, Operator, reach_of


def _options(d: Draw) -> str:
    return f"{d.operator.title().replace('_', '')}Options"


def _unary(reach: Callable[[float], float], *, positive: bool = False) -> Operator:
    def draw(d: Draw) -> Tensor:
        x = d.positive(d.shape()) if positive else d.activation(d.shape())
        return d.op(d.operator, [x], d.result(x.shape, reach(reach_of(x))))

    return draw


def _negate(d: Draw) -> Tensor:
    """LiteRT's kernel negates the stored integers, whatever their quantization."""
    largest = np.iinfo(d.dtype).max
    x = d.input(d.shape(), d.dtype, d.about(1, 10) / largest)
    d.ranges[x.index] = -largest, largest
    return d.op("NEG", [x], d.like(x), "NegOptions")


def _curve(d: Draw) -> Tensor:
    """TFLite fixes the result's quantization."""
    x = d.activation(d.shape(), d.pick(8.0, d.about(1, 12)))
    grid = (1 / 256, -128) if d.operator == "LOGISTIC" else (1 / 128, 0)
    y = d.tensor(x.shape, d.dtype, *(grid if d.dtype == "int8" else (1 / 32768, 0)))
    return d.op(d.operator, [x], y)


def _leaky_relu(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    y = d.pick(d.like(x), d.result(x.shape, reach_of(x)))
    return d.op("LEAKY_RELU", [x], y, "LeakyReluOptions", alpha=d.about(0.01, 0.9))


def _prelu(d: Draw) -> Tensor:
    x = d.activation(d.image())
    values, scale = d.values([1, 1, x.shape[-1]], "int8"), d.about(0.1, 1.5) / 127
    alpha = d.constant(values, "int8", scale, d.quantization(1)[1])
    return d.op("PRELU", [x, alpha], d.result(x.shape, reach_of(x)))


def _quantize(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    dtype = d.pick("int8", "int16")
    scale = reach_of(x) * d.about(0.5, 2) / np.iinfo(dtype).max
    y = d.tensor(x.shape, dtype, scale, d.between(-60, 60) if dtype == "int8" else 0)
    return d.op("QUANTIZE", [x], y, "QuantizeOptions")


def _cast(d: Draw) -> Tensor:
    x = d.input(d.shape(), d.dtype, 1.0)
    dtype = d.pick(*(other for other in ("int8", "int16", "int32") if other != d.dtype))
    return d.op("CAST", [x], d.tensor(x.shape, dtype, 1.0))


def _pair(d: Draw, *, alike: bool = False) -> list[Tensor]:
    x = d.activation(d.shape())
    y = d.operand(d.broadcast(list(x.shape)), x if alike else None)
    d.traits.add("one scale" if alike else "two scales")
    d.note("broadcasting", x.shape != y.shape)
    return d.pick([x, y], [x, y], [y, x])


def _whole(operands: list[Tensor]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(operand.shape for operand in operands))


def _arithmetic(reach: Callable[[float, float], float]) -> Operator:
    def draw(d: Draw) -> Tensor:
        operands = _pair(d)
        y = d.result(_whole(operands), reach(*map(reach_of, operands)))
        fields: dict[str, Any] = {"fusedActivationFunction": d.fused_activation()}
        if d.operator == "SQUARED_DIFFERENCE":
            fields = {}
        elif d.operator != "MUL":
            fields["potScaleInt16"] = False
        return d.op(d.operator, operands, y, _options(d), **fields)

    return draw


def _divide(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    divisor = d.positive(d.broadcast(list(x.shape)))
    y = d.result(x.shape, 8 * reach_of(x) / reach_of(divisor))
    return d.op("DIV", [x, divisor], y, "DivOptions")


def _extreme(d: Draw) -> Tensor:
    operands = _pair(d, alike=True)
    y = d.like(operands[0], _whole(operands))
    return d.op(d.operator, operands, y, "MaximumMinimumOptions")


def _compare(d: Draw) -> Tensor:
    operands = _pair(d, alike=d.pick(True, False))
    return d.op(d.operator, operands, d.tensor(_whole(operands), "bool", 1.0), _options(d))


def _logic(d: Draw) -> Tensor:
    shape = d.shape()
    shapes = [shape] if d.operator == "LOGICAL_NOT" else [shape, d.broadcast(shape)]
    operands = [d.input(each, "bool", 1.0) for each in shapes]
    return d.op(d.operator, operands, d.tensor(shape, "bool", 1.0), _options(d))


def _select(d: Draw) -> Tensor:
    shape = d.shape()
    condition = d.input(shape, "bool")
    x = d.activation(shape)
    other = d.operand(shape if d.operator == "SELECT" else d.broadcast(shape), x)
    return d.op(d.operator, [condition, x, other], d.like(x), _options(d))


_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")

OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("ABS", "HARD_SWISH", "RELU"), _unary(lambda reach: reach)),
    **dict.fromkeys(("RELU_0_TO_1", "RELU_N1_TO_1"), _unary(lambda reach: 1.5)),
    "RELU6": _unary(lambda reach: 6),
    "EXP": _unary(math.exp),
    "LOG": _unary(lambda reach: 5, positive=True),
    "RSQRT": _unary(lambda reach: 8 / math.sqrt(reach), positive=True),
    "NEG": _negate,
    **dict.fromkeys(("LOGISTIC", "TANH"), _curve),
    "LEAKY_RELU": _leaky_relu,
    "PRELU": _prelu,
    "QUANTIZE": _quantize,
    "CAST": _cast,
    **dict.fromkeys(("ADD", "SUB"), _arithmetic(lambda a, b: a + b)),
    "MUL": _arithmetic(lambda a, b: a * b),
    "SQUARED_DIFFERENCE": _arithmetic(lambda a, b: (a + b) ** 2),
    "DIV": _divide,
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), _extreme),
    **dict.fromkeys(_COMPARISONS, _compare),
    **dict.fromkeys(("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"), _logic),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
}
