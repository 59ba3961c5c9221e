"""Activations, arithmetic, comparisons and logic."""

import math
from collections.abc import Callable
from typing import Any

from oprig.hunting.sketch import Build, Call, Op, Sketch, Value, require

SCALARS = (-3.0, -1.0, -0.5, 0.25, 1.0, 2.0, 5.0)


def _unary(
    size: Callable[[float], float] = lambda size: size,
    *,
    within: float = math.inf,
    needs_positive: bool = False,
    gives_positive: bool = False,
    more: Callable[[Sketch], list[Any]] = lambda _: [],
) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        require(x.size <= within and (x.positive or not needs_positive))
        return Call([x, *more(sketch)], Value(x.shape, size(x.size), gives_positive, x.kind))

    return build


def _up_to(most: float) -> Callable[[float], float]:
    return lambda size: min(size, most)


def _bounds(sketch: Sketch) -> list[Any]:
    return list(sketch.one_of((-1.0, 1.0), (0.0, 6.0), (-0.5, 2.0), (0.5, 3.0), (-2.0, -0.25)))


def _one_bound(sketch: Sketch) -> list[Any]:
    return [sketch.one_of(-1.0, 0.0, 0.5)]


def _binary(size: Callable[[float, float], float], *, keeps_positive: bool = True) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        y = sketch.partner(x)
        positive = keeps_positive and x.positive and y.positive
        args = [y, x] if sketch.chance(0.3) else [x, y]
        return Call(args, Value(x.shape, size(x.size, y.size), positive, x.kind))

    return build


def _sum(*, keeps_positive: bool) -> Build:
    plain = _binary(lambda a, b: a + b, keeps_positive=keeps_positive)

    def build(sketch: Sketch, x: Value) -> Call:
        call = plain(sketch, x)
        return call._replace(kwargs={"alpha": 2}) if sketch.chance(0.1) else call

    return build


def _with_scalar(size: Callable[[float, float], float]) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        scalar = sketch.one_of(*SCALARS)
        return Call([x, scalar], Value(x.shape, size(x.size, abs(scalar))))

    return build


def _divide(sketch: Sketch, x: Value) -> Call:
    return Call([x, sketch.partner(x, positive=True)], Value(x.shape, 4 * x.size, x.positive))


def _power(sketch: Sketch, x: Value) -> Call:
    exponent = sketch.one_of(2, 2, 3, *((0.5, -1) if x.positive else ()))
    return Call([x, exponent], Value(x.shape, max(x.size**exponent, 1)))


def _prelu(sketch: Sketch, x: Value) -> Call:
    require(x.rank >= 2)
    return Call([x, sketch.weight(sketch.one_of(1, x.shape[1]))], Value(x.shape, 2 * x.size))


def _compare(sketch: Sketch, x: Value) -> Call:
    other = sketch.partner(x) if sketch.chance(0.6) else sketch.one_of(0, 1, -1)
    return Call([x, other], Value(x.shape, kind="bool"))


def _where(sketch: Sketch, x: Value) -> Call:
    condition = x if x.kind == "bool" else sketch.partner(x, "bool")
    one, other = sketch.partner(x, "float") if x.kind == "bool" else x, sketch.partner(x, "float")
    return Call([condition, one, other], Value(x.shape, max(one.size, other.size)))


def _masked_fill(sketch: Sketch, x: Value) -> Call:
    filler = sketch.one_of(0.0, *SCALARS)
    return Call([x, sketch.partner(x, "bool"), filler], Value(x.shape, max(x.size, abs(filler))))


def _to_float(sketch: Sketch, x: Value) -> Call:
    return Call([x], Value(x.shape, x.size), {"dtype": "float32"})


ACTIVATIONS: dict[str, tuple[str, Build]] = {
    "relu": ("clamp", _unary()),
    "relu6": ("clamp", _unary(_up_to(6))),
    "hardtanh": ("clamp", _unary(_up_to(6), more=_bounds)),
    "clamp": ("clamp", _unary(_up_to(6), more=_bounds)),
    "clamp_min": ("clamp", _unary(more=_one_bound)),
    "clamp_max": ("clamp", _unary(more=_one_bound)),
    "leaky_relu": ("leaky_relu", _unary(more=lambda sketch: [sketch.one_of(0.01, 0.2, 1.5)])),
    "prelu": ("prelu", _prelu),
    "neg": ("neg", _unary()),
    "abs": ("abs", _unary()),
    "sigmoid": ("curve", _unary(_up_to(1))),
    "tanh": ("curve", _unary(_up_to(1))),
    "hardsigmoid": ("curve", _unary(_up_to(1))),
    "hardswish": ("curve", _unary()),
    "silu": ("curve", _unary()),
    "gelu": ("curve", _unary()),
    "elu": ("curve", _unary()),
}
CURVES: dict[str, Build] = {
    "exp": _unary(math.exp, within=3, gives_positive=True),
    "expm1": _unary(math.exp, within=3),
    "cosh": _unary(math.exp, within=3, gives_positive=True),
    "sinh": _unary(math.exp, within=3),
    "log": _unary(lambda _: 3, needs_positive=True),
    "log1p": _unary(lambda _: 3, needs_positive=True),
    "sqrt": _unary(math.sqrt, needs_positive=True, gives_positive=True),
    "rsqrt": _unary(lambda _: 4, needs_positive=True, within=16, gives_positive=True),
    "reciprocal": _unary(lambda _: 8, needs_positive=True, within=8, gives_positive=True),
    "sin": _unary(_up_to(1), within=8),
    "cos": _unary(lambda _: 1, within=8),
    "erf": _unary(_up_to(1)),
    "atan": _unary(_up_to(2)),
    "asinh": _unary(_up_to(6)),
    "floor": _unary(),
    "ceil": _unary(),
    "round": _unary(),
    "sign": _unary(lambda _: 1),
    "pow": _power,
}
WHOLE_NUMBERS_TOO: dict[str, tuple[str, Build]] = {
    "add": ("add", _sum(keeps_positive=True)),
    "sub": ("add", _sum(keeps_positive=False)),
    "mul": ("mul", _binary(lambda a, b: a * b, keeps_positive=False)),
    "maximum": ("maximum", _binary(max)),
    "minimum": ("maximum", _binary(max)),
}
OPS = (
    *(Op(name, "activation", *row) for name, row in ACTIVATIONS.items()),
    *(Op(name, "arithmetic", "curve", build) for name, build in CURVES.items()),
    *(Op(name, "arithmetic", *row, ("float", "int")) for name, row in WHOLE_NUMBERS_TOO.items()),
    Op("div", "arithmetic", "div", _divide),
    Op("add", "arithmetic", "add", _with_scalar(lambda a, b: a + b)),
    Op("rsub", "arithmetic", "add", _with_scalar(lambda a, b: a + b)),
    Op("mul", "arithmetic", "mul", _with_scalar(lambda a, b: a * b)),
    Op("div", "arithmetic", "div", _with_scalar(lambda a, b: a / b)),
    *(
        Op(name, "logic", "comparison", _compare, ("float", "int"))
        for name in ("eq", "ne", "gt", "ge", "lt", "le")
    ),
    Op("where", "logic", "where", _where, ("float", "bool")),
    Op("masked_fill", "logic", "where", _masked_fill),
    Op("logical_not", "logic", "logic", _unary(), ("bool",)),
    *(
        Op(f"logical_{name}", "logic", "logic", _binary(max), ("bool",))
        for name in ("and", "or", "xor")
    ),
    *(
        Op(f"bitwise_{name}", "logic", "bitwise", _binary(max, keeps_positive=False), ("int",))
        for name in ("and", "or", "xor")
    ),
    Op("_to_copy", "logic", "cast", _to_float, ("bool", "int")),
)
