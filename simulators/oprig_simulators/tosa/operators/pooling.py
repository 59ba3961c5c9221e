"""Executes AVG_POOL2D and MAX_POOL2D. Both reduce the rows of each window, then its columns."""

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
    ignores_nan,
    require_fits,
    zero_point,
)
from oprig_simulators.tosa.dtypes import FLOATS, FP8S, INT8, INT16, INT32, Array, widen
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator
from oprig_simulators.tosa.operators.dot_product import ACCUMULATORS, checked_acc_type
from oprig_simulators.tosa.operators.rescale import apply_scale_32


@dataclass(frozen=True)
class Windows:
    """Places each window along one axis of the input. Padding is no part of a window."""

    axis: int
    starts: Array
    sizes: Array

    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in zip(self.starts, self.starts + self.sizes, strict=True)]

    def reduce(self, function: np.ufunc, x: Array) -> Array:
        x = x.swapaxes(0, self.axis)
        check_size((len(self.starts), *x.shape[1:]), "the partly pooled input")
        result: Array
        # Loop over the windows or over the positions in them, whichever are fewer.
        if len(self.starts) < self.sizes.max():
            result = np.stack([function.reduce(x[window]) for window in self.slices()])
        else:
            result = x[self.starts]
            for position in range(1, self.sizes.max()):
                # Only windows at the two ends are cut short, so the others lie together.
                reached = np.flatnonzero(self.sizes > position)
                part = slice(reached[0], reached[-1] + 1)
                function(result[part], x[self.starts[part] + position], out=result[part])
        return result.swapaxes(0, self.axis)


def max_pool2d(node: Node, x: Array) -> Array:
    rows, columns = _windows(node, x)
    maximum = np.fmax if ignores_nan(node) else np.maximum
    if node.input.type.is_float:
        x = widen(x)
    return columns.reduce(maximum, rows.reduce(maximum, x))


def avg_pool2d(node: Node, x: Array, in_zp: Array, out_zp: Array) -> Array:
    type_ = node.input.type
    rows, columns = _windows(node, x)
    checked_acc_type(node, ACCUMULATORS[type_] if type_.is_float else (INT32,))
    input_zp = zero_point(in_zp, type_, "input_zp")
    output_zp = zero_point(out_zp, type_, "output_zp")

    values = widen(x) - input_zp
    total: Array = columns.reduce(np.add, rows.reduce(np.add, values))
    count: Array = np.outer(rows.sizes, columns.sizes)[:, :, None]
    if type_.is_float:
        return np.asarray(total / count)
    if int(count.max()) << type_.bits > INT32.maximum:
        _check_running_sums(values, rows, columns)
    mean = apply_scale_32(total, *_reciprocal_scale(count), double_round=False)
    return np.clip(mean + output_zp, type_.minimum, type_.maximum)


def _reciprocal_scale(count: Array) -> tuple[Array, Array]:
    bit_length = np.frexp(count - 1)[1].astype(np.int64)
    return (((1 << 30) + 1) << bit_length) // count, 30 + bit_length


def _check_running_sums(values: Array, rows: Windows, columns: Windows) -> None:
    batch, _, _, channels = values.shape
    for y, x in product(rows.slices(), columns.slices()):
        sums = values[:, y, x].reshape(batch, -1, channels).cumsum(axis=1)
        require_fits(sums, INT32, "accumulator")


def _windows(node: Node, x: Array) -> tuple[Windows, Windows]:
    kernel, stride, pad = node.attributes.kernel, node.attributes.stride, node.attributes.pad
    check_rank(x, 4, "input")
    check_values(kernel, "kernel", count=2, least=1)
    check_values(stride, "stride", count=2, least=1)
    check_values(pad, "pad", count=4, least=0)
    batch, *in_sizes, channels = x.shape
    out_sizes = []
    for axis, in_size in enumerate(in_sizes):
        padding = pad[2 * axis : 2 * axis + 2]
        error_if(
            max(padding) >= kernel[axis],
            f"pad {list(pad)} must be smaller than kernel {list(kernel)}",
        )
        travel = in_size + sum(padding) - kernel[axis]
        out_sizes.append(idiv_check(travel, stride[axis], "the number of strides") + 1)
    check_output_shape(node, (batch, *out_sizes, channels))

    def along(axis: int) -> Windows:
        origins = np.arange(out_sizes[axis]) * stride[axis] - pad[2 * axis]
        starts = np.maximum(origins, 0)
        stops = np.minimum(origins + kernel[axis], in_sizes[axis])
        return Windows(1 + axis, starts, stops - starts)

    return along(0), along(1)


_TYPES = (INT8, INT16, *FP8S, *FLOATS)

OPERATORS = {
    "AVG_POOL2D": Operator(avg_pool2d, "t t t -> t", _TYPES),
    "MAX_POOL2D": Operator(max_pool2d, "t -> t", _TYPES),
}
