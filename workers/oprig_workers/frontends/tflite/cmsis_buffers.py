"""Says which buffers CMSIS-NN's kernels ask TFLite Micro for, on a processor with Helium.

A board mostly runs those, and the host has only the reference kernels to measure.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from oprig_simulators.ethosu.integers import round_up
from oprig_workers.frontends.tflite.model import Op

WORD = 4
# The depthwise kernel works on so many channels at a time.
CHANNEL_BLOCK = 124
# With more input channels, a transposed convolution of a small stride runs as a plain one.
REVERSED_FROM = 16


class Buffers(NamedTuple):
    scratch: int = 0
    """These bytes are needed only while the op runs."""
    persistent: int = 0


def _columns(height: int, width: int, depth: int, itemsize: int = 1) -> int:
    """Four patches of the input are copied out at a time, each padded to whole vectors."""
    return 4 * round_up(height * width * depth * itemsize, 16)


def _convolution(x: Any, weights: Any, *_: Any) -> Buffers:
    _, height, width, depth = weights.shape
    if x.dtype == "int8" and (height, width, depth) == (1, 1, x.shape[3]):
        return Buffers()
    return Buffers(_columns(height, width, x.shape[3], x.dtype.itemsize))


def _depthwise(x: Any, weights: Any, *_: Any) -> Buffers:
    _, height, width, channels = weights.shape
    if x.dtype != "int8":
        return Buffers()
    if x.shape[3] == 1 < channels:
        return Buffers(_columns(height, width, 1) + weights.size)
    return Buffers(4 * CHANNEL_BLOCK * height * width if x.shape[3] == channels else 0)


def _fully_connected(x: Any, weights: Any, y: Any, *_: Any) -> Buffers:
    units, depth = weights.shape[0], weights.shape[-1]
    if x.dtype != "int8":
        return Buffers()
    if len(y.shape) > 2 and depth % 4 == 0:
        return Buffers(2 * WORD * units if weights.qparams else 0)
    # A build for speed keeps the sums of the weights. One for size makes them in the scratch.
    return Buffers(persistent=WORD * units)


def _transposed(_shape: Any, weights: Any, _y: Any, op: Any) -> Buffers:
    x, options, (channels, height, width, depth) = (
        op.inputs[2],
        op.entry.builtinOptions,
        weights.shape,
    )
    if x.dtype != "int8":
        return Buffers()
    if max(options.strideW, options.strideH) <= 2 and depth > REVERSED_FROM:
        return Buffers(_columns(height, width, depth) + round_up(weights.size, 16))
    row = (x.shape[2] - 1) * options.strideW + max(width, options.strideH)
    return Buffers(WORD * row * channels * max(height, options.strideH))


def _batch_matmul(x: Any, _other: Any, y: Any, *_: Any) -> Buffers:
    return Buffers(WORD * y.shape[-1] if x.dtype == "int8" else 0)


def _svdf(_x: Any, weights: Any, *_: Any) -> Buffers:
    return Buffers(persistent=WORD * weights.shape[0])


def _lstm(x: Any, _weights: Any, y: Any, *_: Any) -> Buffers:
    """Each of four gates keeps the sums of two matrices, in the type of its bias."""
    return Buffers(persistent=8 * round_up(WORD * x.dtype.itemsize * y.shape[-1], 16))


# Each takes the op's first two inputs, its output and the op.
KERNELS: dict[str, Callable[[Any, Any, Any, Any], Buffers]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transposed,
    "BATCH_MATMUL": _batch_matmul,
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}


def buffers_of(op: Op) -> Buffers:
    if op.name not in KERNELS or not op.outputs or op.outputs[0].dtype.kind == "f":
        return Buffers()
    try:
        return KERNELS[op.name](op.inputs[0], op.inputs[1], op.outputs[0], op)
    except (AttributeError, IndexError, ValueError):
        # The op is malformed, and its kernel will say so.
        return Buffers()
