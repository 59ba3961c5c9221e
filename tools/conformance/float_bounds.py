"""Hold each operator of a float graph to the error bound that TOSA 1.0.1 gives it.

The specification bounds operators, not graphs. So each operator runs alone, on the values that our
simulator gives its operands, and must equal the reference model's result bit for bit or lie within
its bound of the model's 64-bit result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from oprig_simulators import tosa
from tools.conformance import precise, reference
from tools.conformance.corpus import Array
from tools.conformance.difference import describe, difference, unequal
from tools.conformance.graph import Graph, is_float
from tools.conformance.precise import Cutter, Operator


@dataclass(frozen=True)
class Step:
    """One output of an operator. Arrays are float64."""

    operands: list[Array]
    exact: Array
    dtype: np.dtype[Any]
    # For a dot product, the same sum over its operands' magnitudes.
    magnitude: Callable[[], Array]

    @property
    def x(self) -> Array:
        return self.operands[0]

    @property
    def fraction_bits(self) -> int:
        return int(ml_dtypes.finfo(self.dtype).nmant)

    @property
    def normal_min(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).smallest_normal)

    @property
    def exp_error(self) -> int:
        return 3 if self.dtype == np.float32 else 1

    def ulps(self, count: float) -> Array:
        _, exponent = np.frexp(np.maximum(abs(self.exact), self.normal_min))
        return np.where(self.exact == 0, 0, np.ldexp(count, exponent - 1 - self.fraction_bits))

    def error(self, size: Any, factor: Any, floor: Any = 0, root: int = 1) -> Array:
        """The specification's calcAbsErrorBound."""
        scaled = np.maximum(np.maximum(abs(size), self.normal_min) * factor, floor)
        return np.asarray(scaled * 2.0 ** (-self.fraction_bits / root))


def _power(step: Step) -> Array:
    x, y = step.operands
    product_error = step.error(y * np.log(x), 5.5, abs(0.55 * y))
    exp_error = step.error(step.exact, step.exp_error + 2 * abs(y * np.log(x) + product_error))
    return np.asarray(step.exact * np.expm1(product_error) + exp_error)


def _product(step: Step) -> Array:
    growth = (1 + 2.0 ** (-step.fraction_bits - 1)) ** (step.x.size // step.exact.size) - 1
    return np.asarray(np.maximum(abs(step.exact), step.normal_min) * growth)


def _resize(step: Step) -> Array:
    largest = abs(step.x).max()
    return np.asarray(np.maximum(step.error(largest, 20), 0.006 * largest))


def _dot_product(step: Step) -> Array:
    """One rounding for the sum and one for the bias.

    The specification allows more for each further term, but our simulator sums in 64 bits.
    """
    rounding = step.magnitude() * 2.0 ** (-step.fraction_bits - 1)
    return np.asarray(2 * np.maximum(rounding, step.normal_min))


DOT_PRODUCTS = (
    *("AVG_POOL2D", "CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "MATMUL", "REDUCE_SUM"),
    "TRANSPOSE_CONV2D",
)
BOUNDS: dict[str, Callable[[Step], Array]] = {
    **dict.fromkeys(("ADD", "CAST", "MUL", "SUB"), lambda s: s.ulps(0.5)),
    **dict.fromkeys(DOT_PRODUCTS, _dot_product),
    # A bound of zero still lets a zero have either sign.
    **dict.fromkeys(
        ("CLAMP", "MAX_POOL2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"),
        lambda s: s.ulps(0),
    ),
    "COS": lambda s: s.error(1 + abs(s.x), 1, root=2),
    "ERF": lambda s: s.ulps(5),
    "EXP": lambda s: s.error(s.exact, s.exp_error + 2 * abs(s.x)),
    "LOG": lambda s: s.error(s.exact, 5, 0.5),
    "POW": _power,
    "RECIPROCAL": lambda s: s.ulps(1),
    "REDUCE_PRODUCT": _product,
    "RESIZE": _resize,
    "RSQRT": lambda s: s.ulps(2),
    "SIGMOID": lambda s: s.error(s.exact, 2 * (1 + abs(s.x))),
    "SIN": lambda s: np.maximum(s.error(s.x, 2, root=2), np.pi * s.normal_min),
    "TANH": lambda s: s.error(s.exact, 4 * (s.exp_error + 2 * abs(s.x)), 0.5),
}


def violation(graph: Graph, inputs: Sequence[Array], outputs: Sequence[Array]) -> str | None:
    """Why `outputs` are not what operators within their bounds give, if they are not."""
    cutter = Cutter(graph.tosa)
    values = {spec.name: array for spec, array in zip(graph.inputs, inputs, strict=True)}
    for operator in cutter.steps():
        alone = cutter.alone(operator)
        operands = [values[spec.name] for spec in alone.inputs]
        got = tosa.run(alone.tosa, operands)
        values.update(zip(operator.outputs, got, strict=True))
        want = reference.run(alone, operands)
        if want.status != "valid":
            return f"{operator.name} is {want.status} in the reference model"
        problem = difference(alone.outputs, got, want.outputs)
        if problem and operator.name in BOUNDS and is_float(alone.outputs[0].dtype):
            problem = _beyond_bound(cutter, operator, values, want.outputs[0])
        if problem:
            return f"{operator.name} {operator.outputs[0]}: {problem}"
    stepwise = [_value(cutter, spec.name, values) for spec in graph.outputs]
    problem = difference(graph.outputs, outputs, stepwise)
    return problem and f"against its operators run one by one: {problem}"


def _value(cutter: Cutter, name: str, values: dict[str, Array]) -> Array:
    if name not in values:
        (values[name],) = reference.run(cutter.alone(cutter.constants[name]), []).outputs
    return values[name]


def _beyond_bound(
    cutter: Cutter, operator: Operator, values: dict[str, Array], want: Array
) -> str | None:
    # What follows a convolution's input, weights and bias is zero points, which stay zero.
    count = 3 if "CONV" in operator.name else 2 if operator.name in ("MATMUL", "POW") else 1
    names = operator.inputs[:count]
    operands = [_value(cutter, name, values) for name in names]
    alone = cutter.alone(operator, feeding=names)
    inputs = [values[spec.name] for spec in alone.inputs]
    got = values[operator.outputs[0]]
    with np.errstate(all="ignore"):
        step = Step(
            [operand.astype(np.float64) for operand in operands],
            precise.run(alone, inputs)[0],
            got.dtype,
            lambda: precise.run(alone, [np.abs(array) for array in inputs])[0],
        )
        allowed = within(got, step.exact, BOUNDS[operator.name](step))
    return describe(unequal(got, want) & ~allowed, got.astype(np.float64), step.exact)


def within(got: Array, exact: Array, bound: Array) -> Array:
    """Stricter than the specification: no flushing to zero, and no infinite bound."""
    wide = got.astype(np.float64)
    rounded = ~unequal(got, exact.astype(got.dtype))
    return np.asarray(
        rounded | (wide == exact) | (np.isfinite(bound) & (abs(wide - exact) <= bound))
    )
