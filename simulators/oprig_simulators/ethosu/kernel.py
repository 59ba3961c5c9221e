"""Describes the window that convolutions and pooling slide over the IFM."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values, divide_up
from oprig_simulators.ethosu.machine import Machine, Shape
from oprig_simulators.ethosu.signals import Signal


@dataclass(frozen=True)
class Axis:
    """Describes the kernel along the height or the width."""

    outputs: int
    # From the first tap to the last, gaps included.
    extent: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int

    @cached_property
    def taps(self) -> int:
        return divide_up(self.extent, self.dilation)

    @property
    def padded_inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.extent

    @property
    def inputs(self) -> int:
        """No register holds the IFM's size: the NPU works it out from the OFM's."""
        return max(self.padded_inputs - self.pad_before - self.pad_after, 0)

    def unpadded_taps(self) -> Values:
        """Counts, for each output, the taps of an undilated kernel that fall on the IFM."""
        first = np.arange(self.outputs) * self.stride - self.pad_before
        bounds: Values = np.clip([first, first + self.extent], 0, self.inputs)
        return np.diff(bounds, axis=0).ravel()


@dataclass(frozen=True)
class Kernel:
    y: Axis
    x: Axis

    @classmethod
    def of(cls, machine: Machine) -> "Kernel":
        height, width, _ = ofm_shape(machine)
        return cls(
            _axis(machine, height, "y", "HEIGHT", "TOP", "BOTTOM"),
            _axis(machine, width, "x", "WIDTH", "LEFT", "RIGHT"),
        )

    @property
    def is_padded(self) -> bool:
        return any(axis.pad_before or axis.pad_after for axis in (self.y, self.x))

    def read_ifm(self, machine: Machine, *, channelwise: bool, padding: int = 0) -> Signal:
        """Returns the IFM less its zero point, upscaled and padded."""
        y, x = self.y, self.x
        # IFM_DEPTH counts only where channels are summed.
        depth = machine.registers.size("OFM_DEPTH" if channelwise else "IFM_DEPTH")
        pointwise = (channelwise or depth == 1) and y.extent == x.extent == 1 and not self.is_padded
        values = _read_upscaled(machine, (y.inputs, x.inputs, depth), pointwise)
        if not self.is_padded:
            return values
        shape = y.padded_inputs, x.padded_inputs, depth
        # Padding may outweigh a small IFM, but not by more than its registers can count.
        machine.check_size((divide_up(shape[0], 16), divide_up(shape[1], 16), depth), "the padding")
        inside = np.s_[
            :, y.pad_before : y.pad_before + y.inputs, x.pad_before : x.pad_before + x.inputs
        ]

        def pad(ifm: Values) -> Values:
            padded = np.full((len(ifm), *shape), padding, np.int64)
            padded[inside] = ifm
            return padded

        return values.then(pad, max(values.bound, abs(padding)), shape)

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    def windows(self, ifm: NDArray[Any]) -> NDArray[Any]:
        """Returns a view by sample, OFM row, OFM column, kernel row, kernel column and channel."""
        y, x = self.y, self.x
        ifm = np.ascontiguousarray(ifm)
        sample, row, column, channel = ifm.strides
        shape = len(ifm), y.outputs, x.outputs, y.taps, x.taps, ifm.shape[3]
        strides = row * y.stride, column * x.stride, row * y.dilation, column * x.dilation
        return np.ndarray(shape, ifm.dtype, ifm.data, strides=(sample, *strides, channel))


def _axis(machine: Machine, outputs: int, axis: str, size: str, before: str, after: str) -> Axis:
    registers = machine.registers
    low = registers.number("KERNEL_STRIDE", f"stride_{axis}_lsb")
    high = registers.number("KERNEL_STRIDE", f"stride_{axis}_msb")
    stride = 1 + low + 2 * high
    dilation = 2 if registers.choice("KERNEL_STRIDE", f"dilation_{axis}") == "X2" else 1
    extent = registers.size(f"KERNEL_{size}")
    if stride > 3:
        raise Unsupported(f"a kernel stride of {stride}")
    if (extent - 1) % dilation:
        raise Fault(f"a dilated kernel has an even {size.lower()} of {extent}")
    padding = registers.number(f"IFM_PAD_{before}"), registers.number(f"IFM_PAD_{after}")
    return Axis(outputs, extent, stride, dilation, *padding)


def _read_upscaled(machine: Machine, shape: Shape, pointwise: bool) -> Signal:
    height, width, depth = shape
    ifm = FeatureMap(machine, "IFM")
    mode = machine.registers.choice("IFM_UPSCALE")
    if mode == "NONE":
        return ifm.read(shape, pointwise=pointwise)
    stored = ifm.read((divide_up(height, 2), divide_up(width, 2), depth))

    def upscale(small: Values) -> Values:
        if mode == "NEAREST":
            return small.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width]
        values = np.zeros((len(small), *shape), np.int64)
        values[:, ::2, ::2] = small
        return values

    return stored.then(upscale, shape=shape)
