"""Clips values, and applies activation functions by lookup table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.curves import CURVES, Curve, Segments, built_in_segments
from oprig_simulators.ethosu.feature_map import FeatureMap
from oprig_simulators.ethosu.integers import Values, sign_extend
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Span
from oprig_simulators.ethosu.npu import LUT_SIZE
from oprig_simulators.ethosu.signals import Signal

_SLOT_SIZE = 256

# A 16-bit input picks one of 512 (base, slope) pairs, and interpolates with its low 7 bits.
_FRACTION_BITS = 7

# Looks up entries. A table is read as the operation runs, since any may write it.
_Entries = Callable[[Values], Values]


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


def activate(machine: Machine, ofm: FeatureMap, values: Signal) -> Signal:
    if machine.npu.is_u85:
        return _activate_u85(machine, ofm, values)
    return _activate_u55(machine, ofm, values)


def _activate_u85(machine: Machine, ofm: FeatureMap, values: Signal) -> Signal:
    registers = machine.registers
    function = registers.choice("ACTIVATION", "activation_function")
    slot = registers.number("ACTIVATION", "table")
    if curve := CURVES.get(function.removeprefix("LUT_")):
        return _follow_curve(machine, ofm, curve, values, _segments(machine, slot * LUT_SIZE))
    if registers.choice("ACTIVATION", "activation_clip_range") == "B16":
        values = _clip(values, *_limits(machine, ofm))
    else:
        # Unclipped values lose their high bits in a narrow OFM, which is how Vela casts.
        values = values.fitting(48 if ofm.bits == 64 else 32, "the OFM")
    if function == "LUT_NONE":
        return values
    table = _U85_TABLES[function]
    ofm.require_bits(table.output_bits)
    return _look_up(machine, table, slot * table.size, values)


def _activate_u55(machine: Machine, ofm: FeatureMap, values: Signal) -> Signal:
    registers = machine.registers
    ofm.require_bits(8, 16, 32)
    function = registers.choice("ACTIVATION", "activation_function")
    if function not in _U55_SLOTS:
        registers.require("ACTIVATION", "activation_clip_range", "OFM_PRECISION")
        if machine.npu.shares_lut_banks:
            machine.overlaid_tables.update(range(0, LUT_SIZE, _SLOT_SIZE))
        if function == "RELU":
            return _clip_u55(machine, ofm, values)
        return _follow_curve(machine, ofm, CURVES[function], values, built_in_segments)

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


def _clip_u55(machine: Machine, ofm: FeatureMap, values: Signal) -> Signal:
    if ofm.takes_raw_words:
        return values.fitting(32, "the OFM")
    lowest, highest = _range_of(ofm.bits, ofm.signed)
    low, high = (min(max(limit, lowest), highest) for limit in _limits(machine, ofm))
    return _clip(values, low, high)


def _follow_curve(
    machine: Machine, ofm: FeatureMap, curve: Curve, values: Signal, segments: Segments
) -> Signal:
    ofm.require_bits(16)
    if ofm.zero_point or not ofm.signed:
        raise Unsupported("TANH or SIGMOID with a zero point, or unsigned")
    # The limits come after the curve: with them Vela's older compiler narrows an LSTM's gates.
    heights = values.then(lambda x: curve.apply(x, segments), 1 << 15)
    return _clip(heights, *_limits(machine, ofm))


def _limits(machine: Machine, ofm: FeatureMap) -> tuple[int, int]:
    low = machine.registers.number("ACTIVATION_MIN")
    high = machine.registers.number("ACTIVATION_MAX")
    if ofm.signed:
        low, high = sign_extend(low, 16), sign_extend(high, 16)
    if low > high:
        raise Unsupported(f"ACTIVATION_MIN {low} above ACTIVATION_MAX {high}")
    return low, high


def _range_of(bits: int, signed: bool) -> tuple[int, int]:
    lowest = -(1 << (bits - 1)) if signed else 0
    return lowest, lowest + (1 << bits) - 1


def _clip(values: Signal, low: int, high: int) -> Signal:
    # With Python's integers for limits, numpy would convert them at each call.
    limits = np.int64(low), np.int64(high)
    return values.then(lambda x: x.clip(*limits), max(-low, high))


def _entries(machine: Machine, offset: int, size: int, dtype: str) -> _Entries:
    span = Span.of_bytes(machine.npu.lut_address + offset, size)
    machine.internal.read(span, "the lookup table")

    def look_up(indices: Values) -> Values:
        tables = machine.internal.each(span).view(dtype).astype(np.int64)
        if len(tables) == 1:
            return tables.take(indices)
        starts = np.arange(0, tables.size, tables.shape[1])
        return np.asarray(tables.take(indices + starts.reshape(-1, *[1] * (indices.ndim - 1))))

    return look_up


def _segments(machine: Machine, offset: int) -> Segments:
    entries = _entries(machine, offset, LUT_SIZE, "<i2")
    return lambda segments: (entries(2 * segments), entries(2 * segments + 1))


def _look_up(machine: Machine, table: _Table, offset: int, values: Signal) -> Signal:
    lowest, highest = _range_of(table.input_bits, table.signed)
    values = _clip(values, lowest, highest)
    if table.input_bits == 8:
        dtype = f"<{'i' if table.signed else 'u'}{table.output_bits // 8}"
        entries = _entries(machine, offset, table.size, dtype)
        return values.then(lambda x: entries(x - lowest), 1 << table.output_bits)
    if not table.signed:
        raise Unsupported("a lookup table for an unsigned 16-bit OFM")
    segments = _segments(machine, offset)

    def interpolate(x: Values) -> Values:
        base, slope = segments((x - lowest) >> _FRACTION_BITS)
        return np.asarray((base << _FRACTION_BITS) + slope * (x & ((1 << _FRACTION_BITS) - 1)))

    result = values.then(interpolate, 1 << (16 + _FRACTION_BITS))
    if table.output_bits != 16:
        return result
    # Inferred: Vela uses this for a TOSA TABLE and the rounding shift by 7 that follows it.
    rounded = result.then(lambda x: (x + (1 << (_FRACTION_BITS - 1))) >> _FRACTION_BITS)
    return rounded.fitting(16, "the lookup table's result")
