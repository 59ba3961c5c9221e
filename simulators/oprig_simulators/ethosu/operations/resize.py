"""Executes the U85's OP_RESIZE. The arithmetic is inferred: it is that of the TOSA operator."""

from dataclasses import dataclass

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values, sign_extend
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.output import global_scale, require_plain_accumulators, write_ofm
from oprig_simulators.ethosu.registers import Registers
from oprig_simulators.ethosu.signals import Step

# Vela adds this to the OFM shift of every resize.
_FRACTION_BITS = 16


@dataclass(frozen=True)
class _Samples:
    """Along one axis, each output lies `distance` / `unit` of the way from `before` to `after`."""

    before: Values
    after: Values
    distance: Values
    unit: int

    def nearest(self, values: Values, axis: int) -> Values:
        nearest = np.where(2 * self.distance < self.unit, self.before, self.after)
        return values.take(nearest, 1 + axis)

    def linear(self, values: Values, axis: int) -> Values:
        distance = np.expand_dims(self.distance, (1 - axis, 2))
        before, after = values.take(self.before, 1 + axis), values.take(self.after, 1 + axis)
        return before * (self.unit - distance) + after * distance


def resize(machine: Machine) -> Step:
    registers = machine.registers
    mode = registers.require("OP_RESIZE", "resize_mode", "BILINEAR", "NEAREST")
    registers.require("IFM_UPSCALE", "mode", "NONE")
    require_plain_accumulators(machine)
    for name in ("PAD_TOP", "PAD_LEFT", "PAD_BOTTOM", "PAD_RIGHT"):
        if registers.number(f"IFM_{name}"):
            raise Unsupported(f"a resize with IFM_{name}")
    if registers.number("IFM2_ZERO_POINT"):
        raise Unsupported("a resize with IFM2_ZERO_POINT")
    scale = global_scale(machine)
    if scale.multiplier != 1:
        raise Unsupported("a resize with an OFM scale other than a shift")

    height, width, depth = ofm_shape(machine)
    ifm = FeatureMap(machine, "IFM")
    ifm.require_bits(8, 16)
    # The kernel registers hold the IFM's size.
    source = ifm.read((registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH"), depth))
    along = {
        0: _samples(registers, "Y", "HEIGHT", height),
        1: _samples(registers, "X", "WIDTH", width),
    }
    # The axis that grows least goes first, which keeps the intermediate small.
    axes = sorted(along, key=lambda axis: len(along[axis].before) / source.shape[axis])

    def interpolate(values: Values) -> Values:
        for axis in axes:
            sample = along[axis].linear if mode == "BILINEAR" else along[axis].nearest
            values = sample(values, axis)
        return values << _FRACTION_BITS

    bound = source.bound * along[0].unit * along[1].unit << _FRACTION_BITS
    return write_ofm(machine, scale.of(source.then(interpolate, bound, (height, width, depth))))


def _samples(registers: Registers, axis: str, size: str, outputs: int) -> _Samples:
    unit = registers.size(f"RESIZE_{axis}_SCALE_N")

    def step(kind: str) -> int:
        whole = registers.number(f"RESIZE_{axis}", f"{kind}_step_int")
        return whole * unit + registers.number(f"RESIZE_{axis}", f"{kind}_step_mod")

    if step("blk") != step("one") * (registers.size(f"OFM_BLK_{size}") - 1):
        raise Unsupported(f"a RESIZE_{axis} whose block step disagrees with its single step")
    offset = sign_extend(registers.number(f"RESIZE_{axis}_OFFSET"), 12)
    index, distance = np.divmod(np.arange(outputs) * step("one") + offset, unit)
    last = registers.size(f"KERNEL_{size}") - 1
    return _Samples(np.clip(index, 0, last), np.clip(index + 1, 0, last), distance, unit)
