"""Executes the four convolutions.

Each goes through the kernel one position (tap) at a time, in the specification's order. A tap
joins a strided region of the input to a region of the output, so padding is never stored.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from oprig_simulators.tosa.checks import (
    check_output_shape,
    check_rank,
    check_size,
    check_values,
    error_if,
    idiv_check,
    require_fits,
    zero_point,
)
from oprig_simulators.tosa.dtypes import (
    FLOATS,
    FP8S,
    FP16,
    INT4,
    INT8,
    INT16,
    INT32,
    INT48,
    Array,
    Shape,
    widen,
)
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator
from oprig_simulators.tosa.operators.dot_product import (
    ACCUMULATORS,
    Accumulation,
    checked_acc_type,
    plan,
)

# Taps are gathered side by side into one matrix product, up to this many elements.
_GATHERED_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Tap:
    """Position `i` of the `dense` region meets position `i * stride + offset` of the `strided`."""

    dense: tuple[slice, ...]
    strided: tuple[slice, ...]


def conv(node: Node, x: Array, weight: Array, bias: Array, *zero_points: Array) -> Array:
    """Executes CONV2D and CONV3D."""
    rank = 4 if node.operator == "CONV2D" else 5
    check_rank(x, rank, "input")
    check_rank(weight, rank, "weight")
    return _multiply_matrices(node, x, weight, bias, zero_points)


def _multiply_matrices(
    node: Node, x: Array, weight: Array, bias: Array, zero_points: tuple[Array, ...]
) -> Array:
    out_channels, *kernel, channels = weight.shape
    taps = _forward_taps(node, tuple(kernel), out_channels)
    sums, x, weight = _prepare(node, x, weight, zero_points, channels, len(taps) * channels)

    positions = node.output.shape[:-1]
    rows = math.prod(positions)
    check_size((rows, channels), "the padded input")
    group_size = max(1, min(sums.part_length, _GATHERED_ELEMENTS // rows) // channels)
    weight = weight.reshape(out_channels, len(taps), channels)
    total = np.zeros((rows, out_channels), sums.total_dtype)
    for first in range(0, len(taps), group_size):
        group = slice(first, first + group_size)
        patches = np.zeros((*positions, len(taps[group]), channels), x.dtype)
        for column, tap in enumerate(taps[group]):
            patches[(*tap.dense, column)] = x[tap.strided]
        filters = weight[:, group].reshape(out_channels, -1)
        sums.add_matmul(total, patches.reshape(rows, -1), filters.T)
    return _add_bias(node, total.reshape(node.output.shape), bias)


def depthwise_conv2d(
    node: Node, x: Array, weight: Array, bias: Array, *zero_points: Array
) -> Array:
    check_rank(x, 4, "input")
    check_rank(weight, 4, "weight")
    *kernel, channels, multiplier = weight.shape
    if channels == 1 and not node.input.type.is_float:
        # This is how a first layer on one channel is lowered.
        return _multiply_matrices(node, x, weight.transpose(3, 0, 1, 2), bias, zero_points)
    taps = _forward_taps(node, tuple(kernel), channels * multiplier)
    sums, x, weight = _prepare(node, x, weight, zero_points, channels, len(taps))

    is_exact = len(taps) <= sums.part_length and not sums.may_overflow
    shape = *node.output.shape[:-1], channels, multiplier
    total = np.zeros(shape, sums.operand_dtype if is_exact else sums.total_dtype)
    # With the factors repeated for each column, numpy's inner loop runs along a whole row.
    rows = weight.reshape(-1, 1, channels, multiplier).repeat(shape[2], axis=1)
    for tap, factors in zip(taps, rows, strict=True):
        sums.add(total[tap.dense], x[tap.strided][..., None] * factors[tap.dense[2]])
    return _add_bias(node, total.astype(sums.total_dtype).reshape(node.output.shape), bias)


def transpose_conv2d(
    node: Node, x: Array, weight: Array, bias: Array, *zero_points: Array
) -> Array:
    check_rank(x, 4, "input")
    check_rank(weight, 4, "weight")
    out_channels, *kernel, channels = weight.shape
    taps = _transposed_taps(node, tuple(kernel), out_channels)
    sums, x, weight = _prepare(node, x, weight, zero_points, channels, len(taps) * channels)

    total = np.zeros(node.output.shape, sums.total_dtype)
    weight = weight.reshape(out_channels, len(taps), channels)
    for position, tap in enumerate(taps):
        region = total[tap.strided]
        rows = region.reshape(-1, out_channels)
        sums.add_matmul(rows, x[tap.dense].reshape(-1, channels), weight[:, position].T)
        region[...] = rows.reshape(region.shape)
    return _add_bias(node, total, bias)


def _forward_taps(node: Node, kernel: Shape, out_channels: int) -> list[Tap]:
    pad, stride, dilation = node.attributes.pad, node.attributes.stride, node.attributes.dilation
    check_values(pad, "pad", count=2 * len(kernel), least=0)
    check_values(stride, "stride", count=len(kernel), least=1)
    check_values(dilation, "dilation", count=len(kernel), least=1)
    batch, *in_sizes, _ = node.input.shape
    out_sizes, offsets = [], []
    for axis, in_size in enumerate(in_sizes):
        before, after = pad[2 * axis : 2 * axis + 2]
        travel = in_size - 1 + before + after - (kernel[axis] - 1) * dilation[axis]
        out_sizes.append(idiv_check(travel, stride[axis], "the number of strides") + 1)
        offsets.append([k * dilation[axis] - before for k in range(kernel[axis])])
    check_output_shape(node, (batch, *out_sizes, out_channels))
    return _taps(out_sizes, in_sizes, stride, offsets)


def _transposed_taps(node: Node, kernel: Shape, out_channels: int) -> list[Tap]:
    out_pad, stride = node.attributes.out_pad, node.attributes.stride
    check_values(out_pad, "out_pad", count=4)
    check_values(stride, "stride", count=2, least=1)
    batch, *in_sizes, _ = node.input.shape
    out_sizes, offsets = [], []
    for axis, in_size in enumerate(in_sizes):
        before, after = out_pad[2 * axis : 2 * axis + 2]
        error_if(
            min(before, after) <= -kernel[axis],
            f"out_pad {list(out_pad)} removes a whole kernel of {list(kernel)}",
        )
        out_sizes.append((in_size - 1) * stride[axis] + before + after + kernel[axis])
        offsets.append([k + before for k in range(kernel[axis])])
    check_output_shape(node, (batch, *out_sizes, out_channels))
    return _taps(in_sizes, out_sizes, stride, offsets)


def _taps(
    dense: list[int], strided: list[int], stride: Shape, offsets: list[list[int]]
) -> list[Tap]:
    """Makes one tap for each combination of offsets, between tensors of these spatial sizes."""
    per_axis = [
        [_overlap(dense[axis], strided[axis], stride[axis], offset) for offset in offsets[axis]]
        for axis in range(len(stride))
    ]
    whole_batch = (slice(None), slice(None))
    return [Tap(*zip(whole_batch, *overlaps, strict=True)) for overlaps in product(*per_axis)]


def _overlap(dense_size: int, strided_size: int, stride: int, offset: int) -> tuple[slice, slice]:
    first = max(0, -(offset // stride))
    last = min(dense_size - 1, (strided_size - 1 - offset) // stride)
    if last < first:
        return slice(0), slice(0)
    start, stop = first * stride + offset, last * stride + offset + 1
    return slice(first, last + 1), slice(start, stop, stride)


def _prepare(
    node: Node, x: Array, weight: Array, zero_points: tuple[Array, ...], channels: int, terms: int
) -> tuple[Accumulation, Array, Array]:
    """Returns the way to sum, and the input and weight without their zero points."""
    error_if(
        x.shape[-1] != channels,
        f"the input has {x.shape[-1]} channels, but the weight has {channels}",
    )
    input_zp = zero_point(zero_points[0], node.input.type, "input_zp")
    weight_zp = zero_point(zero_points[1], node.inputs[1].type, "weight_zp")
    acc_type = checked_acc_type(node, ACCUMULATORS[node.input.type])
    sums = plan(x, input_zp, weight, weight_zp, terms=terms, acc_type=acc_type)
    return sums, sums.operand(x, input_zp), sums.operand(weight, weight_zp)


def _add_bias(node: Node, total: Array, bias: Array) -> Array:
    channels = total.shape[-1]
    error_if(
        bias.shape not in ((1,), (channels,)),
        f"bias must have shape [1] or [{channels}], but has {list(bias.shape)}",
    )
    result: Array = total + widen(bias)
    if not node.output.type.is_float:
        require_fits(result, node.output.type, "accumulator + bias")
    return result


_SIGNATURE = "in weight out in weight -> out"
_TYPES = (
    (INT8, INT8, INT32),
    (INT8, INT4, INT32),
    (INT16, INT8, INT48),
    *((type_, type_, FP16) for type_ in FP8S),
    *((type_, type_, type_) for type_ in FLOATS),
)

OPERATORS = {
    "CONV2D": Operator(conv, _SIGNATURE, _TYPES),
    "CONV3D": Operator(conv, _SIGNATURE, _TYPES),
    "DEPTHWISE_CONV2D": Operator(depthwise_conv2d, _SIGNATURE, _TYPES),
    "TRANSPOSE_CONV2D": Operator(transpose_conv2d, _SIGNATURE, _TYPES),
}
