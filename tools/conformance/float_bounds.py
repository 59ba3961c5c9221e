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
from tools.conformance import precise, reference, steps
from tools.conformance.corpus import Array
from tools.conformance.difference import describe, difference, unequal
from tools.conformance.graph import Graph, is_float
from tools.conformance.steps import Block, Operator

# Unlike numpy's, it knows bfloat16 and the 8-bit floats.
_finfo: Callable[[np.dtype[Any]], Any] = ml_dtypes.finfo


@dataclass(frozen=True)
class Call:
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
        return int(_finfo(self.dtype).nmant)

    @property
    def normal_min(self) -> float:
        return float(_finfo(self.dtype).smallest_normal)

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


def _power(call: Call) -> Array:
    x, y = call.operands
    product_error = call.error(y * np.log(x), 5.5, abs(0.55 * y))
    exp_error = call.error(call.exact, call.exp_error + 2 * abs(y * np.log(x) + product_error))
    return np.asarray(call.exact * np.expm1(product_error) + exp_error)


def _product(call: Call) -> Array:
    growth = (1 + 2.0 ** (-call.fraction_bits - 1)) ** (call.x.size // call.exact.size) - 1
    return np.asarray(np.maximum(abs(call.exact), call.normal_min) * growth)


def _resize(call: Call) -> Array:
    largest = abs(call.x).max(where=np.isfinite(call.x), initial=0)
    return np.asarray(np.maximum(call.error(largest, 20), 0.006 * largest))


def _dot_product(call: Call) -> Array:
    """One rounding for the sum and one for the bias.

    The specification allows more for each further term, but our simulator sums in 64 bits.
    """
    rounding = call.magnitude() * 2.0 ** (-call.fraction_bits - 1)
    return np.asarray(2 * np.maximum(rounding, call.normal_min))


def _transform(call: Call) -> Array:
    """A dot product of the whole plane with weights of at most 1."""
    magnitude = sum(abs(part).sum(axis=(1, 2), keepdims=True) for part in call.operands)
    return np.asarray(call.error(magnitude, 1))


TWO_OPERANDS = ("FFT2D", "MATMUL", "POW")
DOT_PRODUCTS = (
    *("AVG_POOL2D", "CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "MATMUL", "REDUCE_SUM"),
    "TRANSPOSE_CONV2D",
)
BOUNDS: dict[str, Callable[[Call], Array]] = {
    **dict.fromkeys(("ADD", "CAST", "MUL", "SUB"), lambda s: s.ulps(0.5)),
    **dict.fromkeys(DOT_PRODUCTS, _dot_product),
    **dict.fromkeys(("FFT2D", "RFFT2D"), _transform),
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


class _Violation(Exception):
    pass


def violation(graph: Graph, inputs: Sequence[Array], outputs: Sequence[Array]) -> str | None:
    """Why `outputs` are not what operators within their bounds give, if they are not."""
    try:
        stepwise = steps.walk(graph.tosa, inputs, _run_checked)
    except _Violation as error:
        return str(error)
    problem = difference(graph.outputs, outputs, stepwise)
    return problem and f"against its operators run one by one: {problem}"


def _run_checked(block: Block, operator: Operator) -> list[Array]:
    alone = block.alone(operator)
    operands = block.inputs_of(alone)
    got, want = tosa.run(alone.tosa, operands), reference.run(alone, operands)
    if want.status != "valid":
        raise _Violation(f"{operator.name} is {want.status} in the reference model")
    problem = difference(alone.outputs, got, want.outputs)
    if problem and operator.name in BOUNDS and is_float(alone.outputs[0].dtype):
        problem = _beyond_bound(block, operator, got, want.outputs)
    if problem:
        raise _Violation(f"{operator.name} {operator.outputs[0]}: {problem}")
    return got


def _beyond_bound(
    block: Block, operator: Operator, got: Sequence[Array], want: Sequence[Array]
) -> str | None:
    # What follows a convolution's input, weights and bias is zero points, which stay zero.
    count = 3 if "CONV" in operator.name else 2 if operator.name in TWO_OPERANDS else 1
    names = operator.inputs[:count]
    alone = block.alone(operator, feeding=names)
    inputs = block.inputs_of(alone)
    for ours, theirs, exact in zip(got, want, precise.run(alone, inputs), strict=True):
        with np.errstate(all="ignore"):
            call = Call(
                [block.value(name).astype(np.float64) for name in names],
                exact,
                theirs.dtype,
                lambda: precise.run(alone, [np.abs(array) for array in inputs])[0],
            )
            allowed = within(ours, exact, BOUNDS[operator.name](call))
        if problem := describe(unequal(ours, theirs) & ~allowed, ours.astype(np.float64), exact):
            return problem
    return None


def within(got: Array, exact: Array, bound: Array) -> Array:
    """Stricter than the specification: no flushing to zero, and no infinite bound."""
    wide = got.astype(np.float64)
    rounded = ~unequal(got, exact.astype(got.dtype))
    return np.asarray(
        rounded | (wide == exact) | (np.isfinite(bound) & (abs(wide - exact) <= bound))
    )


def casts_nan_to_integer(graph: Graph, inputs: Sequence[Array]) -> bool:
    """TOSA makes the result of that unpredictable, but the reference model gives a number."""

    def run_on_reference(block: Block, operator: Operator) -> Sequence[Array]:
        alone = block.alone(operator)
        to_integer = operator.name == "CAST" and alone.outputs[0].dtype.kind == "i"
        if to_integer and np.isnan(block.value(operator.inputs[0])).any():
            raise _Violation
        return reference.run(alone, block.inputs_of(alone)).outputs

    try:
        steps.walk(graph.tosa, inputs, run_on_reference)
    except _Violation:
        return True
    return False
