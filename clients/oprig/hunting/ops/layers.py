"""Convolutions, matrix products, pooling, resizing and normalization."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from oprig.hunting.sketch import Build, Call, Op, Sketch, Value, require

STRIDES = (1, 1, 1, 2, 2, 3, 4)


class Window(NamedTuple):
    """An entry for each spatial axis."""

    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    def over(self, lengths: tuple[int, ...], *, ceil: bool = False) -> list[int]:
        out = []
        for length, kernel, stride, padding, dilation in zip(lengths, *self, strict=True):
            room = length + 2 * padding - dilation * (kernel - 1) - 1
            require(room >= 0)
            count = (room + ceil * (stride - 1)) // stride + 1
            # A last window that would start in the padding is dropped.
            out.append(count - (ceil and (count - 1) * stride >= length + padding))
        return out


def _window(sketch: Sketch, axes: int, *, dilated: bool) -> Window:
    def each(*choices: int) -> list[int]:
        drawn = [sketch.one_of(*choices) for _ in range(axes)]
        return drawn[:1] * axes if sketch.chance(0.6) else drawn

    kernel = each(1, 2, 3, 3, 3, 5)
    padding = [min(width, size // 2) for width, size in zip(each(0, 1, 1, 2), kernel, strict=True)]
    return Window(kernel, each(*STRIDES), padding, each(1, 1, 1, 2) if dilated else [1] * axes)


def _bias(sketch: Sketch, length: int) -> Value | None:
    return sketch.weight(length) if sketch.chance(0.6) else None


def _convolution(axes: int) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        require(x.rank == axes + 2)
        window, channels = _window(sketch, axes, dilated=True), x.shape[1]
        groups = sketch.one_of(1, 1, 1, channels, *((2,) if channels % 2 == 0 else ()))
        out = sketch.length() if groups == 1 else groups * sketch.one_of(1, 1, 2)
        taps = (channels // groups, *window.kernel)
        weight = sketch.weight(out, *taps, fan_in=math.prod(taps))
        shape = (x.shape[0], out, *window.over(x.shape[2:]))
        return Call([x, weight, _bias(sketch, out), *window[1:], groups], Value(shape, 2 * x.size))

    return build


def _transposed_convolution(sketch: Sketch, x: Value) -> Call:
    require(x.rank == 4)
    window, out = _window(sketch, 2, dilated=False), sketch.one_of(1, 2, 3, 4)
    stride = [min(step, 2) for step in window.stride]
    spans = zip(x.shape[2:], window.kernel, stride, window.padding, strict=True)
    lengths = [(length - 1) * step - 2 * padding + size for length, size, step, padding in spans]
    require(min(lengths) > 0)
    weight = sketch.weight(x.shape[1], out, *window.kernel, fan_in=x.shape[1])
    args = [x, weight, _bias(sketch, out), stride, window.padding]
    return Call(args, Value((x.shape[0], out, *lengths), 3 * x.size))


def _linear(sketch: Sketch, x: Value) -> Call:
    require(x.rank)
    out, features = sketch.length(), x.shape[-1]
    args = [x, sketch.weight(out, features, fan_in=features), _bias(sketch, out)]
    return Call(args, Value((*x.shape[:-1], out), 2 * x.size))


def _product(*ranks: int) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        require(x.rank in ranks)
        batch = x.shape[:-2] if len(ranks) == 1 or sketch.chance(0.6) else ()
        y = sketch.fresh((*batch, x.shape[-1], sketch.length()), constant=sketch.chance(0.3))
        size = x.size * y.size * math.sqrt(x.shape[-1])
        return Call([x, y], Value((*x.shape[:-1], y.shape[-1]), size))

    return build


def _pool(*, average: bool) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        require(x.rank == 4)
        window, ceil = _window(sketch, 2, dilated=False), sketch.chance(0.2)
        rest: list[Any] = [ceil, sketch.chance(0.5)] if average else [window.dilation, ceil]
        result = x.shaped([*x.shape[:2], *window.over(x.shape[2:], ceil=ceil)])
        return Call([x, *window[:3], *rest], result)

    return build


def _adaptive_pool(sketch: Sketch, x: Value) -> Call:
    require(x.rank == 4)
    sizes = [min(length, sketch.one_of(1, 1, 2, 3)) for length in x.shape[2:]]
    return Call([x, sizes], x.shaped([*x.shape[:2], *sizes]))


def _resize(*, bilinear: bool) -> Build:
    def build(sketch: Sketch, x: Value) -> Call:
        require(x.rank == 4)
        factor, corners = sketch.one_of(2, 2, 3, 4), sketch.chance(0.5)
        sizes = [factor * length for length in x.shape[2:]]
        args = [x, sizes, corners, None] if bilinear else [x, sizes, None]
        return Call(args, x.shaped([*x.shape[:2], *sizes]))

    return build


def _batch_norm(sketch: Sketch, x: Value) -> Call:
    require(x.rank == 4)
    channels = x.shape[1]
    statistics = [sketch.weight(channels) for _ in range(3)]
    variance = sketch.fresh((channels,), positive=True, constant=True)
    args = [x, *statistics, variance, False, 0.1, 1e-5, False]
    return Call(args, replace(x, size=3 * x.size + 3, positive=False))


def _layer_norm(sketch: Sketch, x: Value) -> Call:
    require(x.rank and x.shape[-1] >= 4)
    affine = [sketch.weight(x.shape[-1]) for _ in range(sketch.one_of(0, 2))]
    return Call([x, [x.shape[-1]], *affine], Value(x.shape, 5))


OPS = (
    Op("conv1d", "layer", "convolution", _convolution(1)),
    # Real models are mostly made of it, and it has the most ways to differ.
    *[Op("conv2d", "layer", "convolution", _convolution(2))] * 4,
    Op("conv_transpose2d", "layer", "transposed convolution", _transposed_convolution),
    Op("linear", "layer", "convolution", _linear),
    Op("mm", "layer", "product", _product(2)),
    Op("bmm", "layer", "product", _product(3)),
    Op("matmul", "layer", "product", _product(2, 3, 4)),
    Op("max_pool2d", "layer", "max pool", _pool(average=False)),
    Op("avg_pool2d", "layer", "average pool", _pool(average=True)),
    Op("adaptive_avg_pool2d", "layer", "average pool", _adaptive_pool),
    Op("upsample_nearest2d.vec", "layer", "nearest resize", _resize(bilinear=False)),
    Op("upsample_bilinear2d.vec", "layer", "bilinear resize", _resize(bilinear=True)),
    Op("batch_norm", "layer", "batch norm", _batch_norm),
    Op("layer_norm", "layer", "layer norm", _layer_norm),
)
