"""Operators that only move elements."""

import math

import numpy as np

from tools.conformance.tflite.building import Tensor
from tools.conformance.tflite.drawing import Draw, Operator


def _with(shape: tuple[int, ...], axis: int, *sizes: int) -> list[int]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def _axis(d: Draw, x: Tensor) -> int:
    return d.between(0, len(x.shape) - 1)


def _reshape(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    shape = d.pick([1, math.prod(x.shape)], list(d.rng.permutation(x.shape)))
    return d.op("RESHAPE", [x, d.constant(shape)], d.like(x, shape))


def _expand_dims(d: Draw) -> Tensor:
    x = d.activation(d.shape(1, 3))
    axis = _axis(d, x)
    y = d.like(x, _with(x.shape, axis, 1, x.shape[axis]))
    return d.op("EXPAND_DIMS", [x, d.constant(axis)], y, "ExpandDimsOptions")


def _squeeze(d: Draw) -> Tensor:
    shape = d.shape(1, 3)
    axis = d.between(0, len(shape))
    x = d.activation([*shape[:axis], 1, *shape[axis:]])
    return d.op("SQUEEZE", [x], d.like(x, shape), "SqueezeOptions", squeezeDims=[axis])


def _concatenate(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    axis = _axis(d, x)
    others = [d.operand(_with(x.shape, axis, d.between(1, 9)), x) for _ in range(d.between(1, 3))]
    y = d.like(x, _with(x.shape, axis, sum(part.shape[axis] for part in (x, *others))))
    return d.op("CONCATENATION", [x, *others], y, "ConcatenationOptions", axis=axis)


def _pack(d: Draw) -> Tensor:
    x = d.activation(d.shape(1, 3))
    axis, count = d.between(0, len(x.shape)), d.between(2, 4)
    parts = [x, *(d.operand(list(x.shape), x) for _ in range(count - 1))]
    y = d.like(x, [*x.shape[:axis], count, *x.shape[axis:]])
    d.note("a batch", len(y.shape) == 4 and y.shape[0] > 1)
    return d.op("PACK", parts, y, "PackOptions", valuesCount=count, axis=axis)


def _unpack(d: Draw) -> list[Tensor]:
    shape = tuple(d.shape(2))
    axis, count = d.between(0, len(shape) - 1), d.between(1, 4)
    x = d.activation(_with(shape, axis, count))
    parts = [d.like(x, _with(shape, axis)) for _ in range(count)]
    d.op("UNPACK", [x], parts, "UnpackOptions", num=count, axis=axis)
    return parts


def _split(d: Draw) -> list[Tensor]:
    shape = tuple(d.shape())
    axis, count = d.between(0, len(shape) - 1), d.between(2, 4)
    even = d.operator == "SPLIT"
    sizes = [shape[axis] if even else d.between(1, 9) for _ in range(count)]
    x = d.activation(_with(shape, axis, sum(sizes)))
    parts = [d.like(x, _with(shape, axis, size)) for size in sizes]
    inputs = [d.constant(axis), x] if even else [x, d.constant(sizes), d.constant(axis)]
    d.op(d.operator, inputs, parts, "SplitOptions" if even else "SplitVOptions", numSplits=count)
    return parts


def _slice(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    starts = [d.between(0, size - 1) for size in x.shape]
    stops = [d.between(start + 1, size) for start, size in zip(starts, x.shape, strict=True)]
    if d.operator == "SLICE":
        sizes = np.subtract(stops, starts).tolist()
        inputs = [x, d.constant(starts), d.constant(sizes)]
        return d.op("SLICE", inputs, d.like(x, sizes), "SliceOptions")
    steps = [d.pick(1, 1, 2, 3) for _ in x.shape[1:]] + [1]
    y = d.like(x, [len(range(*each)) for each in zip(starts, stops, steps, strict=True)])
    inputs = [x, *map(d.constant, (starts, stops, steps))]
    return d.op("STRIDED_SLICE", inputs, y, "StridedSliceOptions")


def _pad(d: Draw) -> Tensor:
    x = d.activation(d.shape(2))
    mirror = d.operator == "MIRROR_PAD"
    amounts = [[d.between(0, min(size - 1, 3) if mirror else 2) for _ in "ba"] for size in x.shape]
    if len(x.shape) > 2 and d.pick(True, True, False):
        amounts = [[0, 0]] * (len(x.shape) - 3) + amounts[-3:-1] + [[0, 0]]
    d.note("padded batches or channels", any(map(any, [*amounts[:-3], amounts[-1]])))
    y = d.like(x, [size + sum(both) for size, both in zip(x.shape, amounts, strict=True)])
    inputs = [x, d.constant(amounts)]
    if mirror:
        return d.op(d.operator, inputs, y, "MirrorPadOptions", mode=d.pick(0, 1))
    if d.operator == "PADV2":
        inputs.append(d.constant(d.values([1], d.dtype), d.dtype, x.scale, x.zero_point))
    return d.op(d.operator, inputs, y, "PadOptions" if d.operator == "PAD" else "PadV2Options")


def _transpose(d: Draw) -> Tensor:
    x = d.activation(d.shape(2))
    order = d.rng.permutation(len(x.shape))
    d.note("no change of order", sorted(order) == list(order))
    y = d.like(x, [x.shape[axis] for axis in order])
    return d.op("TRANSPOSE", [x, d.constant(order)], y, "TransposeOptions")


def _reverse(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    return d.op("REVERSE_V2", [x, d.constant([_axis(d, x)])], d.like(x), "ReverseV2Options")


def _tile(d: Draw) -> Tensor:
    x = d.activation(d.shape())
    times = [d.between(1, 3) for _ in x.shape]
    y = d.like(x, np.multiply(x.shape, times).tolist())
    return d.op("TILE", [x, d.constant(times)], y, "TileOptions")


def _gather(d: Draw) -> Tensor:
    x = d.activation(d.shape(2))
    indices = d.input([d.between(1, 6)], "int32")
    d.ranges[indices.index] = 0, x.shape[0] - 1
    return d.op("GATHER", [x, indices], d.like(x, indices.shape + x.shape[1:]), "GatherOptions")


def _scatter(d: Draw) -> Tensor:
    rows, depth = d.between(2, 12), d.depth()
    indices = d.rng.permutation(rows)[: d.between(1, rows), np.newaxis]
    x = d.activation([len(indices), depth])
    inputs = [d.constant(indices), x, d.constant([rows, depth])]
    return d.op("SCATTER_ND", inputs, d.like(x, [rows, depth]), "ScatterNdOptions")


OPERATORS: dict[str, Operator] = {
    "RESHAPE": _reshape,
    "EXPAND_DIMS": _expand_dims,
    "SQUEEZE": _squeeze,
    "CONCATENATION": _concatenate,
    "PACK": _pack,
    "UNPACK": _unpack,
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _slice),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    "TRANSPOSE": _transpose,
    "REVERSE_V2": _reverse,
    "TILE": _tile,
    "GATHER": _gather,
    "SCATTER_ND": _scatter,
}
