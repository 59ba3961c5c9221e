"""Executes RESIZE."""

from dataclasses import dataclass

import numpy as np

from oprig_simulators.tosa.checks import (
    check_output_shape,
    check_rank,
    error_if,
    idiv_check,
    shape_values,
)
from oprig_simulators.tosa.dtypes import FLOATS, INT8, INT16, INT32, INT48, Array, widen
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator

_MAX_SIZE = 16383
_MAX_NUMERATOR = 1 << 11


@dataclass(frozen=True)
class SamplePoints:
    """Along one axis, each output lies `remainder / unit` of the way from `below` to `above`."""

    axis: int
    below: Array
    above: Array
    remainder: Array
    unit: int

    def nearest(self, x: Array) -> Array:
        return x.take(np.where(2 * self.remainder >= self.unit, self.above, self.below), self.axis)

    def interpolate(self, x: Array) -> Array:
        """Returns the interpolated values, times `unit`."""
        weight = self.remainder.reshape(-1, *[1] * (x.ndim - 1 - self.axis))
        below, above = x.take(self.below, self.axis), x.take(self.above, self.axis)
        result: Array = below * (self.unit - weight) + above * weight
        return result


def resize(node: Node, x: Array, scale: Array, offset: Array, border: Array) -> Array:
    _check_mode(node)
    check_rank(x, 4, "input")
    y_n, y_d, x_n, x_d = shape_values(scale, "scale", count=4, least=1)
    offset_y, offset_x = shape_values(offset, "offset", count=2)
    border_y, border_x = shape_values(border, "border", count=2)
    batch, height, width, channels = x.shape
    rows = _samples(1, height, y_n, y_d, offset_y, border_y)
    columns = _samples(2, width, x_n, x_d, offset_x, border_x)
    check_output_shape(node, (batch, len(rows.below), len(columns.below), channels))

    # The axis that grows less goes first, so nothing is larger than both input and output.
    first, second = sorted((rows, columns), key=lambda it: len(it.below) / x.shape[it.axis])
    if node.attributes.mode == "NEAREST":
        return second.nearest(first.nearest(x))
    result = second.interpolate(first.interpolate(widen(x)))
    # An integer result stays scaled, for a RESCALE to finish.
    return result / (y_n * x_n) if node.output.type.is_float else result


def _samples(
    axis: int, size: int, scale_n: int, scale_d: int, offset: int, border: int
) -> SamplePoints:
    scale = f"scale {scale_n}/{scale_d}"
    error_if(scale_n > _MAX_NUMERATOR, f"{scale} has a numerator above {_MAX_NUMERATOR}")
    error_if(scale_d >= 16 * scale_n, f"{scale} must be above 1/16")
    error_if(not -scale_n <= offset < 16 * scale_n, f"offset {offset} is out of range for {scale}")
    error_if(not -16 * scale_n <= border < scale_n, f"border {border} is out of range for {scale}")
    out_size = idiv_check((size - 1) * scale_n - offset + border, scale_d, "the output size") + 1
    error_if(max(size, out_size) > _MAX_SIZE, f"height and width must not exceed {_MAX_SIZE}")
    index, remainder = np.divmod(np.arange(out_size) * scale_d + offset, scale_n)
    return SamplePoints(
        axis, np.maximum(index, 0), np.minimum(index + 1, size - 1), remainder, scale_n
    )


def _check_mode(node: Node) -> None:
    mode, in_t, out_t = node.attributes.mode, node.input.type, node.output.type
    error_if(mode == "UNKNOWN", "mode must be NEAREST or BILINEAR")
    if not in_t.is_float:
        needed = "NEAREST" if in_t is out_t else "BILINEAR"
        error_if(mode != needed, f"{mode} is not defined from {in_t} to {out_t}")


_TYPES = (
    (INT8, INT8),
    (INT8, INT32),
    (INT16, INT16),
    (INT16, INT48),
    *((type_, type_) for type_ in FLOATS),
)

OPERATORS = {"RESIZE": Operator(resize, "in SHAPE SHAPE SHAPE -> out", _TYPES)}
