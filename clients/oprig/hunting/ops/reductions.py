"""Ops along an axis."""

import math
from dataclasses import replace

from oprig.hunting.sketch import Build, Call, Op, Sketch, Value, require


def _reduce(*, sums: bool = False, most_axes: int = 2) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        require(x.rank)
        axes = sorted(sketch.rng.sample(range(x.rank), min(x.rank, sketch.one_of(1, 1, most_axes))))
        keep = sketch.chance(0.5)
        shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keep or at not in axes]
        result = x.shaped(shape)
        if sums:
            result = replace(result, size=x.size * x.elements / math.prod(shape))
        return Call([x, axes if most_axes > 1 else axes[0], keep], result)

    return build


def _along(*, size: float | None = None) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        axis = sketch.axis(x)
        require(x.shape[axis] > 1 and (size is None or x.size <= 8))
        return Call([x, axis], Value(x.shape, size or x.size * x.shape[axis]))

    return build


def _variance(sketch: Sketch, x: Value) -> Call:
    axis = sketch.axis(x)
    require(x.shape[axis] > 2)
    result = Value(x.with_length(axis, 1).shape, x.size**2)
    return Call([x, [axis], sketch.chance(0.5), True], result)


OPS = (
    Op("sum", "reduction", "sum", _reduce(sums=True)),
    Op("mean", "reduction", "mean", _reduce()),
    Op("amax", "reduction", "amax", _reduce()),
    Op("amin", "reduction", "amax", _reduce()),
    Op("any", "reduction", "any", _reduce(most_axes=1), ("bool",)),
    Op("var.dim", "reduction", "var", _variance),
    Op("cumsum", "reduction", "cumsum", _along()),
    Op("softmax", "reduction", "softmax", _along(size=1)),
    Op("log_softmax", "reduction", "softmax", _along(size=16)),
)
