"""Takes an operation's result through the accumulators, bias, scale and layout to the OFM."""

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.activation import activate
from oprig_simulators.ethosu.feature_map import FeatureMap
from oprig_simulators.ethosu.integers import Bytes, Values, sign_extend
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Span
from oprig_simulators.ethosu.scaling import Scale
from oprig_simulators.ethosu.signals import Signal, Step, magnitude

_ACCUMULATOR_BITS = {"I32": 32, "I40": 40, "I48": 48}

# Each channel has a record: bias, scale and shift.
_RECORD_SIZE = 10

_AXES = "HWC"
_SIZES = ("HEIGHT", "WIDTH", "DEPTH")

# What an accumulator of a maximum or minimum holds, with either sign, until it meets an element.
EMPTY = 1 << 60


def accumulate(machine: Machine, values: Signal, combine: np.ufunc = np.add) -> Step:
    """Ends a convolution or pooling: the values go through the accumulators to the OFM."""
    registers = machine.registers
    if machine.npu.is_u85:
        start = _initial_accumulators(machine, values)
        if start is not None:
            values = start.join(values, combine, start.bound + values.bound)
        values, machine.accumulators = machine.hold("accumulators", values)
    if combine is np.add:
        values = values.fitting(_accumulator_bits(machine), "the accumulators")
    if machine.npu.is_u85 and registers.choice("ACC_FORMAT", "acc_output") == "DISABLE":
        machine.end_chain()
        return values.for_effect()
    if combine is not np.add:
        values = with_elements(values)
    if registers.choice("OFM_PRECISION", "scale_mode") == "GLOBAL":
        return write_ofm(machine, global_scale(machine).of(values))
    bias, scale = _channel_scales(machine, values.shape[-1])
    biased = values.then(lambda sums: sums + bias, values.bound + magnitude(bias))
    return write_ofm(machine, scale.of(biased))


def with_elements(extremes: Signal) -> Signal:
    """Checks that each maximum or minimum has met an element."""

    def check(values: Values) -> Values:
        require_elements(np.abs(values) != EMPTY)
        return values

    return extremes if extremes.bound < EMPTY else extremes.then(check)


def require_elements(has_elements: NDArray[np.bool_]) -> None:
    if not has_elements.all():
        raise Fault("a pooling window holds only padding")


def require_plain_accumulators(machine: Machine) -> None:
    """For some operations, we model the accumulators only from reset to output."""
    _accumulator_bits(machine)
    if machine.npu.is_u85:
        machine.registers.require("ACC_FORMAT", "acc_input", "RESET")
        machine.registers.require("ACC_FORMAT", "acc_output", "ENABLE")
        machine.accumulators = None


def global_scale(machine: Machine) -> Scale:
    registers = machine.registers
    registers.require("OFM_PRECISION", "scale_mode", "GLOBAL")
    if machine.npu.is_u85:
        return Scale.from_u85_register(registers, "OFM_SCALE")
    multiplier = registers.number("OFM_SCALE", "scale")
    return Scale(multiplier, registers.number("OFM_SCALE", "shift"), ofm_rounding(machine))


def ofm_rounding(machine: Machine) -> str:
    register = "OFM_SCALE" if machine.npu.is_u85 else "OFM_PRECISION"
    return machine.registers.choice(register, "round_mode")


def to_ofm(machine: Machine, values: Signal) -> Signal:
    """Adds the zero point to scaled values, and applies the activation."""
    ofm = FeatureMap(machine, "OFM")
    if zero_point := ofm.zero_point:
        values = values.then(lambda scaled: scaled + zero_point, values.bound + abs(zero_point))
    return activate(machine, ofm, values)


def write_ofm(machine: Machine, values: Signal) -> Step:
    values = stored = to_ofm(machine, values)
    if machine.npu.is_u85:
        values = _as_condition(machine, values)
        stored = _rearrange(machine, values)
    return FeatureMap(machine, "OFM").write(stored, rearranged=stored is not values)


def stored_shape(machine: Machine) -> tuple[int, ...]:
    """Returns the OFM's shape in memory."""
    sizes = [machine.registers.size(f"OFM_{axis}") for axis in _SIZES]
    return tuple(sizes[axis] for axis in _stored_order(machine))


def _as_condition(machine: Machine, values: Signal) -> Signal:
    """Inferred: Vela branches on a condition by making it the last OFM, a lone boolean."""

    def set_flag(lone: Values) -> Values:
        # A stream with a branch has no plan, and so runs one sample at a time.
        machine.result_flag = bool(lone.item(0)) if abs(lone.item(0)) <= 1 else None
        return lone

    machine.result_flag = None
    return values.then(set_flag) if values.shape == (1, 1, 1) else values


def _accumulator_bits(machine: Machine) -> int:
    return _ACCUMULATOR_BITS[
        machine.registers.require("ACC_FORMAT", "acc_format", *_ACCUMULATOR_BITS)
    ]


def _initial_accumulators(machine: Machine, values: Signal) -> Signal | None:
    source = machine.registers.choice("ACC_FORMAT", "acc_input")
    if source == "RESET":
        return None
    height, width, depth = values.shape
    if source == "IFM2":
        return FeatureMap(machine, "IFM2").read((height, width, depth), pointwise=True)
    kept = machine.accumulators
    if kept is None:
        raise Fault("keeps accumulators that nothing wrote")
    if kept.shape != values.shape:
        raise Unsupported(f"keeping accumulators of shape {kept.shape} for {values.shape}")
    block = tuple(machine.registers.size(f"OFM_BLK_{axis}") for axis in _SIZES)
    if any(size > held for size, held in zip(values.shape, block, strict=True)):
        raise Fault(f"keeps accumulators for an OFM of {values.shape}, in a block of {block}")
    return kept


def _channel_scales(machine: Machine, depth: int) -> tuple[Values, Scale]:
    records = _read_records(machine, depth).astype(np.int64)

    def little_endian(start: int, stop: int) -> Values:
        return np.asarray(records[:, start:stop] @ (256 ** np.arange(stop - start)))

    # Where the scale and the shift start in a record.
    input_shift = 0
    if machine.npu.is_u85:
        scale_at, shift_at = _accumulator_bits(machine) // 8, 8
        input_shift = machine.registers.number("OFM_SCALE", "dbl_rnd")
        if (records[:, 7] >> 7).any() or records[:, 9].any():
            raise Unsupported("a bias and scale record with reserved bits set")
    else:
        scale_at, shift_at = 5, 9
    shift = records[:, shift_at]
    if shift.max() > 63:
        raise Unsupported(f"a bias and scale record with shift {shift.max()}")
    bias = sign_extend(little_endian(0, scale_at), 8 * scale_at)
    return bias, Scale(little_endian(scale_at, shift_at), shift, ofm_rounding(machine), input_shift)


def _read_records(machine: Machine, depth: int) -> Bytes:
    """The U65's two cores take the channels in turn, each from a stream of its own."""
    registers = machine.registers
    region = machine.region("SCALE_REGION")
    streams = ("SCALE", "SCALE1")[: 1 if machine.npu.is_u85 else machine.npu.weight_streams]
    records = np.empty((depth, _RECORD_SIZE), np.uint8)
    for core, stream in enumerate(streams[:depth]):
        share = records[core :: len(streams)]
        length = registers.number(f"{stream}_LENGTH")
        if length < share.size:
            raise Fault(f"{stream}_LENGTH is {length}, too short for {len(share)} channels")
        span = Span.of_bytes(registers.number(f"{stream}_BASE"), share.size)
        share[...] = machine.consult(region, span, "the scale stream").reshape(share.shape)
    return records


def _stored_order(machine: Machine) -> list[int]:
    if not machine.npu.is_u85:
        return [0, 1, 2]
    order = machine.registers.choice("OFM_PRECISION", "activation_transpose")
    return [_AXES.index(axis) for axis in order]


def _rearrange(machine: Machine, values: Signal) -> Signal:
    reverse = machine.registers.choice("OFM_PRECISION", "activation_reverse")
    order = _stored_order(machine)
    if order != sorted(order):
        if reverse != "NONE":
            raise Unsupported("an OFM that is both reversed and transposed")
        axes = [0, *(1 + axis for axis in order)]
        return values.then(lambda ofm: ofm.transpose(axes), shape=stored_shape(machine))
    if reverse == "NONE":
        return values
    return values.then(lambda ofm: np.flip(ofm, 1 + _AXES.index(reverse)))
