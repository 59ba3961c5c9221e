"""Ops that move, repeat or drop elements, and compute nothing."""

import math
from dataclasses import replace

from oprig.hunting.sketch import Build, Call, Op, Sketch, Value, require


def _reshape(sketch: Sketch, x: Value) -> Call:
    shape, left = [], x.elements
    for _ in range(sketch.one_of(0, 1, 1, 2, 3, 3, 3)):
        shape.append(sketch.one_of(*(n for n in range(1, left + 1) if left % n == 0)))
        left //= shape[-1]
    shape.append(left)
    sketch.rng.shuffle(shape)
    return Call([x, shape], x.shaped(shape))


def _flatten(sketch: Sketch, x: Value) -> Call:
    require(x.rank >= 2)
    start = sketch.rng.randrange(x.rank - 1)
    return Call([x, start], x.shaped([*x.shape[:start], math.prod(x.shape[start:])]))


def _squeeze(sketch: Sketch, x: Value) -> Call:
    require(1 in x.shape and x.rank > 1)
    axis = sketch.one_of(*(axis for axis, length in enumerate(x.shape) if length == 1))
    return Call([x, axis], x.shaped(x.shape[:axis] + x.shape[axis + 1 :]))


def _unsqueeze(sketch: Sketch, x: Value) -> Call:
    axis = sketch.rng.randint(0, x.rank)
    return Call([x, axis], x.shaped([*x.shape[:axis], 1, *x.shape[axis:]]))


def _permute(sketch: Sketch, x: Value) -> Call:
    require(x.rank >= 2)
    order = sketch.rng.sample(range(x.rank), x.rank)
    return Call([x, order], x.shaped([x.shape[axis] for axis in order]))


def _transpose(sketch: Sketch, x: Value) -> Call:
    require(x.rank >= 2)
    one, other = sketch.rng.sample(range(x.rank), 2)
    return Call(
        [x, one, other], x.with_length(one, x.shape[other]).with_length(other, x.shape[one])
    )


def _long_axis(sketch: Sketch, x: Value) -> tuple[int, int]:
    axis = sketch.axis(x)
    require(x.shape[axis] > 1)
    return axis, x.shape[axis]


def _slice(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    start, end = sorted(sketch.rng.sample(range(length + 1), 2))
    step = sketch.one_of(1, 1, 1, 2, 3)
    return Call([x, axis, start, end, step], x.with_length(axis, len(range(start, end, step))))


def _narrow(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    start, end = sorted(sketch.rng.sample(range(length + 1), 2))
    return Call([x, axis, start, end - start], x.with_length(axis, end - start))


def _dropped(x: Value, axis: int) -> Value:
    return x.shaped([length for at, length in enumerate(x.shape) if at != axis % x.rank])


def _select(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    require(x.rank > 1)
    return Call([x, axis, sketch.rng.randrange(-length, length)], _dropped(x, axis))


def _split(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    first = sketch.rng.randrange(1, length)
    sizes = [first, length - first]
    return Call([x, sizes, axis], [x.with_length(axis, size) for size in sizes])


def _chunk(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    return Call([x, 2, axis], [x.with_length(axis, n) for n in (-(-length // 2), length // 2)])


def _unbind(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    require(x.rank > 1 and length <= 3)
    return Call([x, axis], [_dropped(x, axis)] * length)


def _joined(parts: list[Value]) -> Value:
    size, positive = max(part.size for part in parts), all(part.positive for part in parts)
    return replace(parts[0], size=size, positive=positive)


def _cat(sketch: Sketch, x: Value) -> Call:
    axis = sketch.axis(x)

    def fits(other: Value) -> bool:
        same = other.rank == x.rank and _dropped(other, axis).shape == _dropped(x, axis).shape
        return same and other.kind == x.kind

    parts = [x]
    for _ in range(sketch.one_of(1, 1, 1, 2)):
        shape = x.with_length(axis, sketch.one_of(x.shape[axis], sketch.length())).shape
        parts.append(sketch.known(fits) or sketch.fresh(shape, x.kind, constant=sketch.chance(0.2)))
    sketch.rng.shuffle(parts)
    length = sum(part.shape[axis] for part in parts)
    return Call([parts, axis], _joined(parts).with_length(axis, length))


def _stack(sketch: Sketch, x: Value) -> Call:
    other = sketch.known(lambda other: (other.shape, other.kind) == (x.shape, x.kind))
    parts, axis = [x, other or sketch.fresh(x.shape, x.kind)], sketch.rng.randint(0, x.rank)
    return Call([parts, axis], _joined(parts).shaped([*x.shape[:axis], 2, *x.shape[axis:]]))


def _expand(sketch: Sketch, x: Value) -> Call:
    require(1 in x.shape)
    shape = [sketch.one_of(1, 2, 3) if length == 1 else length for length in x.shape]
    return Call([x, shape], x.shaped(shape))


def _repeat(sketch: Sketch, x: Value) -> Call:
    require(x.rank)
    times = [sketch.one_of(1, 1, 2, 3) for _ in x.shape]
    return Call(
        [x, times], x.shaped([n * length for n, length in zip(times, x.shape, strict=True)])
    )


def _flip(sketch: Sketch, x: Value) -> Call:
    return Call([x, [_long_axis(sketch, x)[0]]], x)


def _roll(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    return Call([x, [sketch.rng.randrange(1, length)], [axis]], x)


def _padded(x: Value, widths: list[int]) -> Value:
    for index in range(len(widths) // 2):
        x = x.with_length(-1 - index, x.shape[-1 - index] + sum(widths[2 * index : 2 * index + 2]))
    return x


def _constant_pad(sketch: Sketch, x: Value) -> Call:
    require(x.rank)
    widths = [sketch.one_of(0, 1, 1, 2) for _ in range(2 * sketch.rng.randint(1, min(x.rank, 3)))]
    filler = sketch.one_of(0.0, 0.0, 0.0, 1.0, -0.5)
    return Call([x, widths, filler], replace(_padded(x, widths), positive=False))


def _edge_pad(sketch: Sketch, x: Value) -> Call:
    require(x.rank == 4 and min(x.shape[2:]) > 2)
    widths = [sketch.one_of(0, 1, 2) for _ in range(4)]
    return Call([x, widths, sketch.one_of("reflect", "replicate", "circular")], _padded(x, widths))


def _pixel_shuffle(sketch: Sketch, x: Value) -> Call:
    require(x.rank == 4 and x.shape[1] % 4 == 0)
    batch, channels, height, width = x.shape
    return Call([x, 2], x.shaped([batch, channels // 4, 2 * height, 2 * width]))


def _pixel_unshuffle(sketch: Sketch, x: Value) -> Call:
    require(x.rank == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0)
    batch, channels, height, width = x.shape
    return Call([x, 2], x.shaped([batch, 4 * channels, height // 2, width // 2]))


def _index_select(sketch: Sketch, x: Value) -> Call:
    axis, length = _long_axis(sketch, x)
    picked = sketch.indices((sketch.one_of(1, 2, 5),), length, "int32")
    return Call([x, axis, picked], x.with_length(axis, picked.elements))


BUILDS: dict[str, tuple[str, Build]] = {
    "reshape": ("reshape", _reshape),
    "flatten": ("reshape", _flatten),
    "squeeze": ("reshape", _squeeze),
    "unsqueeze": ("reshape", _unsqueeze),
    "clone": ("reshape", lambda _, x: Call([x], x)),
    "permute": ("permute", _permute),
    "transpose": ("permute", _transpose),
    "pixel_shuffle": ("permute", _pixel_shuffle),
    "pixel_unshuffle": ("permute", _pixel_unshuffle),
    "slice": ("slice", _slice),
    "narrow": ("slice", _narrow),
    "select": ("slice", _select),
    "split_with_sizes": ("slice", _split),
    "chunk": ("slice", _chunk),
    "unbind": ("slice", _unbind),
    "cat": ("cat", _cat),
    "stack": ("cat", _stack),
    "roll": ("cat", _roll),
    "expand": ("repeat", _expand),
    "repeat": ("repeat", _repeat),
    "flip": ("flip", _flip),
    "index_select": ("gather", _index_select),
}
OPS = (
    *(Op(name, "movement", *row, ("float", "bool", "int")) for name, row in BUILDS.items()),
    Op("constant_pad_nd", "movement", "pad", _constant_pad),
    Op("pad", "movement", "pad", _edge_pad),
)
