"""Clipping, and activation functions by lookup table."""

from dataclasses import dataclass

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.curves import CURVES, Curve, built_in_table
from oprig_simulators.ethosu.feature_map import FeatureMap
from oprig_simulators.ethosu.integers import Values, require_fit, sign_extend
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.npu import LUT_SIZE

_SLOT_SIZE = 256

# A 16-bit input picks one of 512 (base, slope) pairs, and interpolates with its low 7 bits.
_FRACTION_BITS = 7


@dataclass(frozen=True)
class _Table:
    input_bits: int
    output_bits: int
    signed: bool = True

    @property
    def size(self) -> int:
        return LUT_SIZE if self.input_bits == 16 else 256 * self.output_bits // 8


_U85_TABLES = {
    "LUT_U8_U8": _Table(8, 8, signed=False),
    "LUT_S8_S8": _Table(8, 8),
    "LUT_S8_S16": _Table(8, 16),
    "LUT_S8_S32": _Table(8, 32),
    "LUT_S16_S16": _Table(16, 16),
    "LUT_S16_S32": _Table(16, 32),
}

_U55_SLOTS = [f"TABLE_{slot}" for slot in range(LUT_SIZE // _SLOT_SIZE)]


def activate(machine: Machine, ofm: FeatureMap, values: Values) -> Values:
    if machine.npu.is_u85:
        return _activate_u85(machine, ofm, values)
    return _activate_u55(machine, ofm, values)


def _activate_u85(machine: Machine, ofm: FeatureMap, values: Values) -> Values:
    registers = machine.registers
    function = registers.choice("ACTIVATION", "activation_function")
    slot = registers.number("ACTIVATION", "table")
    if curve := CURVES.get(function.removeprefix("LUT_")):
        return _follow_curve(machine, ofm, curve, values, _segments(machine, slot * LUT_SIZE))
    if registers.choice("ACTIVATION", "activation_clip_range") == "B16":
        values = _clip(values, *_limits(machine, ofm))
    else:
        # Unclipped values lose their high bits in a narrow OFM, which is how Vela casts.
        require_fit(values, 48 if ofm.bits == 64 else 32, "the OFM")
    if function == "LUT_NONE":
        return values
    table = _U85_TABLES[function]
    ofm.require_bits(table.output_bits)
    return _look_up(machine, table, slot * table.size, values)


def _activate_u55(machine: Machine, ofm: FeatureMap, values: Values) -> Values:
    registers = machine.registers
    ofm.require_bits(8, 16, 32)
    function = registers.choice("ACTIVATION", "activation_function")
    if function not in _U55_SLOTS:
        registers.require("ACTIVATION", "activation_clip_range", "OFM_PRECISION")
        if machine.npu.shares_lut_banks:
            machine.overlaid_tables.update(range(0, LUT_SIZE, _SLOT_SIZE))
        if function == "RELU":
            return _clip_u55(machine, ofm, values)
        return _follow_curve(machine, ofm, CURVES[function], values, built_in_table())

    if ofm.bits == 32:
        registers.require("ACTIVATION", "activation_clip_range", "FORCE_INT8")
        table = _Table(8, 32)
    else:
        registers.require("ACTIVATION", "activation_clip_range", "OFM_PRECISION")
        table = _Table(ofm.bits, ofm.bits, ofm.signed)
    offset = _U55_SLOTS.index(function) * _SLOT_SIZE
    if machine.overlaid_tables.intersection(range(offset, offset + table.size)):
        raise Unsupported("a lookup table in banks that another operation may have overwritten")
    return _look_up(machine, table, offset, _clip(values, *_limits(machine, ofm)))


def _clip_u55(machine: Machine, ofm: FeatureMap, values: Values) -> Values:
    if not ofm.takes_raw_words:
        return _clip_to_type(_clip(values, *_limits(machine, ofm)), ofm.bits, ofm.signed)
    require_fit(values, 32, "the OFM")
    return values


def _follow_curve(
    machine: Machine, ofm: FeatureMap, curve: Curve, values: Values, table: tuple[Values, Values]
) -> Values:
    ofm.require_bits(16)
    # Vela's older compiler sets the limits to the curve's own range, so they do not clip its input.
    low, high = _limits(machine, ofm)
    if ofm.zero_point or not ofm.signed or low > curve.lowest or high < curve.highest:
        raise Unsupported("TANH or SIGMOID with a zero point, with limits, or unsigned")
    return curve.apply(values, *table)


def _limits(machine: Machine, ofm: FeatureMap) -> tuple[int, int]:
    low = machine.registers.number("ACTIVATION_MIN")
    high = machine.registers.number("ACTIVATION_MAX")
    if ofm.signed:
        low, high = sign_extend(low, 16), sign_extend(high, 16)
    if low > high:
        raise Unsupported(f"ACTIVATION_MIN {low} above ACTIVATION_MAX {high}")
    return low, high


def _clip_to_type(values: Values, bits: int, signed: bool) -> Values:
    lowest = -(1 << (bits - 1)) if signed else 0
    return _clip(values, lowest, lowest + (1 << bits) - 1)


def _clip(values: Values, low: int, high: int) -> Values:
    """np.clip is slow to call, and a U55 transposition can be half a million tiny operations."""
    clipped: Values = np.maximum(values, low)
    return np.minimum(clipped, high, out=clipped)


def _entries(machine: Machine, offset: int, size: int, dtype: str) -> Values:
    data = machine.internal.read_bytes(machine.npu.lut_address + offset, size, "the lookup table")
    return data.view(dtype).astype(np.int64)


def _segments(machine: Machine, offset: int) -> tuple[Values, Values]:
    """The bases and slopes of a table for 16-bit inputs."""
    entries = _entries(machine, offset, LUT_SIZE, "<i2")
    return entries[::2], entries[1::2]


def _look_up(machine: Machine, table: _Table, offset: int, values: Values) -> Values:
    index = _clip_to_type(values, table.input_bits, table.signed)
    if table.signed:
        index += 1 << (table.input_bits - 1)
    if table.input_bits == 8:
        dtype = f"<{'i' if table.signed else 'u'}{table.output_bits // 8}"
        return _entries(machine, offset, table.size, dtype)[index]
    if not table.signed:
        raise Unsupported("a lookup table for an unsigned 16-bit OFM")

    base, slope = _segments(machine, offset)
    segment, fraction = np.divmod(index, 1 << _FRACTION_BITS)
    result: Values = (base[segment] << _FRACTION_BITS) + slope[segment] * fraction
    if table.output_bits == 16:
        # Inferred: Vela uses this for a TOSA TABLE and the rounding shift by 7 that follows it.
        result = (result + (1 << (_FRACTION_BITS - 1))) >> _FRACTION_BITS
        require_fit(result, 16, "the lookup table's result")
    return result
