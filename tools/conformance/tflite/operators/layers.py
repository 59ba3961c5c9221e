"""Operators with weights, windows or reductions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tools.conformance.tflite.building import Tensor
from tools.conformance.tflite.drawing import Draw, Operator, Shape, reach_of

_SAME, _VALID = 0, 1
_TANH = 4


def _outputs(size: int, extent: int, stride: int, padding: int) -> int:
    return -(-(size if padding == _SAME else size - extent + 1) // stride)


def _weights(
    d: Draw, x: Tensor, shape: Shape, axis: int, *, per_channel: bool = True
) -> tuple[Tensor, Tensor, float]:
    """Weights and biases, and how far their sums reach."""
    channels = shape[axis]
    scales = [d.about(0.004, 0.008) for _ in range(channels if per_channel else 1)]
    values = d.rng.normal(0, 45, shape).round().clip(-127, 127)
    weights = d.constant(values, "int8", scales, axis=axis)
    largest = 20 * np.iinfo(d.dtype).max
    # Only two of TFLite Micro's int16 kernels take the narrow bias as well as the wide one.
    narrow = d.operator in ("CONV_2D", "FULLY_CONNECTED") and d.pick(False, False, False, True)
    d.note("an int32 bias", narrow)
    bias = d.constant(
        d.rng.integers(-largest, largest, channels),
        "int32" if d.dtype == "int8" or narrow else "int64",
        list(np.array(x.scale, np.float32) * np.array(scales, np.float32)),
    )
    return weights, bias, reach_of(x) * 0.5 * math.sqrt(math.prod(shape) / channels)


def _convolution(d: Draw) -> Tensor:
    kernel = d.pick([1, 1], [3, 3], [d.between(1, 5), d.between(1, 5)], [d.between(1, 10), 4])
    dilation = d.pick([1, 1], [1, 1], [d.between(1, 3), d.between(1, 2)])
    stride = [d.between(1, 3), d.between(1, 3)] if dilation == [1, 1] else [1, 1]
    padding = d.pick(_SAME, _VALID)
    extents = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    x = d.activation(d.image(max(extents)))
    size = [_outputs(x.shape[1 + at], extents[at], stride[at], padding) for at in (0, 1)]
    fields: dict[str, Any] = {
        "padding": padding,
        "strideH": stride[0],
        "strideW": stride[1],
        "dilationHFactor": dilation[0],
        "dilationWFactor": dilation[1],
        "fusedActivationFunction": d.fused_activation(),
    }
    if d.operator == "CONV_2D":
        depth, options = d.depth(), "Conv2DOptions"
        weights, bias, reach = _weights(d, x, [depth, *kernel, x.shape[3]], 0)
    else:
        fields["depthMultiplier"] = d.between(1, 4) if x.shape[3] <= 4 else 1
        depth, options = x.shape[3] * fields["depthMultiplier"], "DepthwiseConv2DOptions"
        weights, bias, reach = _weights(d, x, [1, *kernel, depth], 3)
    y = d.result([1, *size, depth], reach)
    return d.op(d.operator, [x, weights, bias], y, options, **fields)


def _transposed_convolution(d: Draw) -> Tensor:
    x = d.activation(d.image())
    stride, padding = d.pick(1, 2, 2), d.pick(_SAME, _VALID)
    kernel = [d.between(stride, 4), d.between(stride, 4)]
    size = [x.shape[1 + at] * stride + (kernel[at] - stride) * padding for at in (0, 1)]
    d.note("a stride of 1", stride == 1)
    shape = [1, *size, d.depth()]
    weights, bias, reach = _weights(d, x, [shape[3], *kernel, x.shape[3]], 0)
    inputs = [d.constant(shape), weights, x, bias]
    y = d.result(shape, reach / stride)
    options = "TransposeConvOptions"
    return d.op(d.operator, inputs, y, options, padding=padding, strideH=stride, strideW=stride)


def _fully_connected(d: Draw) -> Tensor:
    x = d.activation([d.pick(1, 1, d.between(2, 9)), d.between(1, 200)])
    depth = d.between(1, 60)
    weights, bias, reach = _weights(d, x, [depth, x.shape[1]], 0, per_channel=d.pick(True, False))
    return d.op(
        "FULLY_CONNECTED",
        [x, weights, d.pick(bias, bias, None)],
        d.result([x.shape[0], depth], reach),
        "FullyConnectedOptions",
        fusedActivationFunction=d.fused_activation(),
    )


def _batch_matmul(d: Draw) -> Tensor:
    batch, rows, inner, columns = d.between(1, 3), d.between(1, 9), d.depth(), d.depth()
    turn_a, turn_b = d.pick(False, False, True), d.pick(False, True)
    a = d.activation([batch, inner, rows] if turn_a else [batch, rows, inner])
    b = d.activation([batch, columns, inner] if turn_b else [batch, inner, columns])
    y = d.result([batch, rows, columns], reach_of(a) * reach_of(b) * math.sqrt(inner))
    return d.op("BATCH_MATMUL", [a, b], y, "BatchMatMulOptions", adjX=turn_a, adjY=turn_b)


def _pool(d: Draw) -> Tensor:
    kernel = d.pick([2, 2], [3, 3], [d.between(1, 8), d.between(1, 8)], [d.between(1, 25), 5])
    stride = d.pick([d.between(1, 3), d.between(1, 3)], [2, 2], kernel)
    padding = d.pick(_SAME, _VALID) if max(kernel) <= 8 and max(stride) <= 3 else _VALID
    x = d.activation(d.image(max(kernel)))
    size = [_outputs(x.shape[1 + at], kernel[at], stride[at], padding) for at in (0, 1)]
    return d.op(
        d.operator,
        [x],
        d.like(x, [1, *size, x.shape[3]]),
        "Pool2DOptions",
        padding=padding,
        strideH=stride[0],
        strideW=stride[1],
        filterHeight=kernel[0],
        filterWidth=kernel[1],
        fusedActivationFunction=d.fused_activation(),
    )


def _reduce(d: Draw) -> Tensor:
    logical = d.operator in ("REDUCE_ALL", "REDUCE_ANY")
    x = d.input([1, 2, 2, d.depth()], "bool") if logical else d.activation(d.image())
    axes, keep = d.pick([1, 2], [1, 2], [1], [2], [3]), d.pick(True, False)
    shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keep).shape
    d.note("two axes", len(axes) == 2)
    d.note("the width or the depth dropped", not keep and axes in ([2], [3]))
    y = d.like(x, shape)
    if d.operator == "SUM":
        y = d.result(shape, 2 * reach_of(x) * math.sqrt(math.prod(x.shape) / math.prod(shape)))
    elif d.operator == "MEAN":
        y = d.pick(y, d.result(shape, reach_of(x)))
    return d.op(d.operator, [x, d.constant(axes)], y, "ReducerOptions", keepDims=keep)


def _arg_max(d: Draw) -> Tensor:
    x = d.activation(d.shape(2))
    y = d.tensor(x.shape[:-1], "int32")
    return d.op("ARG_MAX", [x, d.constant(len(x.shape) - 1)], y, "ArgMaxOptions", outputType=2)


def _softmax(d: Draw) -> Tensor:
    x = d.activation(d.shape(2))
    y = d.tensor(x.shape, d.dtype, *((1 / 256, -128) if d.dtype == "int8" else (1 / 32768, 0)))
    return d.op("SOFTMAX", [x], y, "SoftmaxOptions", beta=d.pick(1.0, 1.0, d.about(0.5, 2)))


def _resize(d: Draw) -> Tensor:
    x = d.activation([1, d.between(2, 6), d.between(2, 6), d.depth()])
    corners, centres = d.pick((False, False), (True, False), (False, True))
    factor = d.pick(2, 2, 4, 8)
    size = [(side - corners) * factor + corners for side in x.shape[1:3]]
    kind = "Bilinear" if d.operator == "RESIZE_BILINEAR" else "NearestNeighbor"
    return d.op(
        d.operator,
        [x, d.constant(size)],
        d.like(x, [1, *size, x.shape[3]]),
        f"Resize{kind}Options",
        alignCorners=corners,
        halfPixelCenters=centres,
    )


def _lstm(d: Draw) -> Tensor:
    batch, steps, features, cells = d.between(1, 2), d.between(1, 3), d.depth(), d.between(2, 20)
    x = d.activation([batch, steps, features], d.about(1, 3))
    hidden = d.tensor([batch, cells], d.dtype, *d.quantization(1.0), variable=True)
    cell = d.tensor([batch, cells], "int16", 2.0 ** -d.between(11, 13), variable=True)

    def gates(source: Tensor) -> Sequence[tuple[Tensor, Tensor, float]]:
        return [
            _weights(d, source, [cells, source.shape[-1]], 0, per_channel=False) for _ in "ifco"
        ]

    from_input, from_hidden = gates(x), gates(hidden)
    inputs = [
        x,
        *(weights for weights, _, _ in (*from_input, *from_hidden)),
        *[None] * 3,
        *(bias for _, bias, _ in from_input),
        *[None] * 2,
        hidden,
        cell,
        *[None] * 4,
    ]
    return d.op(
        d.operator,
        inputs,
        d.like(hidden, [batch, steps, cells]),
        "UnidirectionalSequenceLSTMOptions",
        intermediates=[*(d.tensor([0], "int16", 2.0**-12) for _ in "ifco"), d.like(hidden, [0])],
        fusedActivationFunction=_TANH,
    )


_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY")

OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "ARG_MAX": _arg_max,
    "SOFTMAX": _softmax,
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
