"""Executes OP_ELEMENTWISE."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.feature_map import FeatureMap, ofm_shape
from oprig_simulators.ethosu.integers import Values, sign_extend
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.output import global_scale, ofm_rounding, write_ofm
from oprig_simulators.ethosu.scaling import Scale, shift_right
from oprig_simulators.ethosu.signals import Signal, Step

_SHIFTS = ("SHL", "SHR", "LSR")


def _divide(a: Values, b: Values) -> Values:
    if not b.all():
        raise Fault("division by zero")
    return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))


def _count_leading_zeros(a: Values) -> Values:
    bit_length: Values = np.frexp(a & 0xFFFF_FFFF)[1].astype(np.int64)
    return 32 - bit_length


def _comparison(compare: np.ufunc) -> Callable[[Values, Values], Values]:
    """True has every bit set, so that Vela can select with AND and OR."""
    return lambda a, b: -compare(a, b).astype(np.int64)


_UNARY: dict[str, Callable[[Values], Values]] = {
    "ABS": np.abs,
    "CLZ": _count_leading_zeros,
    "NOT": np.invert,
}

_BINARY: dict[str, Callable[[Values, Values], Values]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": _divide,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda a, b: a & ~b,
    "CMP_EQ": _comparison(np.equal),
    "CMP_NE": _comparison(np.not_equal),
    "CMP_GE": _comparison(np.greater_equal),
    "CMP_GT": _comparison(np.greater),
}


def elementwise(machine: Machine) -> Step:
    mode = machine.registers.choice("OP_ELEMENTWISE")
    machine.registers.require("IFM_UPSCALE", "mode", "NONE")
    ifm = FeatureMap(machine, "IFM")
    only_words = mode == "CLZ" or (mode in _SHIFTS and not machine.npu.is_u85)
    ifm.require_bits(*((32,) if only_words else (8, 16, 32)))
    if ifm.bits == 32 and not ifm.signed:
        raise Unsupported("an unsigned 32-bit IFM")

    if mode == "LRELU":
        result = _leaky_relu(machine)
    elif mode in _UNARY:
        operand = _only_operand(machine, mode)
        result = _scale_result(machine, mode, operand.then(_UNARY[mode], operand.bound + 32))
    else:
        FeatureMap(machine, "IFM2").require_bits(ifm.bits)
        a, b = (_u85_operands if machine.npu.is_u85 else _u55_operands)(machine, mode)
        if mode in _SHIFTS:
            result = _shift(machine, mode, a, b)
        else:
            result = a.join(b, _BINARY[mode], _bound(mode, a.bound, b.bound))
        result = _scale_result(machine, mode, result)
    if result.shape != (shape := ofm_shape(machine)):
        result = result.then(lambda x: np.broadcast_to(x, (len(x), *shape)), shape=shape)
    return write_ofm(machine, result)


def _bound(mode: str, a: int, b: int) -> int:
    if mode == "MUL":
        return a * b
    # No other result has more bits than the wider operand.
    return a + b if mode in ("ADD", "SUB") else 1 << max(a, b).bit_length()


def _read(machine: Machine, name: str, broadcast_axes: str = "") -> Signal:
    height, width, depth = (
        1 if axis in broadcast_axes else size
        for axis, size in zip("HWC", ofm_shape(machine), strict=True)
    )
    return FeatureMap(machine, name).read((height, width, depth), pointwise=not broadcast_axes)


def _scalar(machine: Machine, name: str, register: str) -> Signal:
    operand = FeatureMap(machine, name)
    value = np.full((1, 1, 1), machine.registers.number(register)).astype(operand.dtype)
    return Signal.of(value.astype(np.int64) - operand.zero_point)


def _only_operand(machine: Machine, mode: str) -> Signal:
    return _u85_operand(machine, mode, "IFM") if machine.npu.is_u85 else _read(machine, "IFM")


def _u85_unscaled(machine: Machine, name: str) -> Signal:
    broadcast = machine.registers.choice(f"{name}_BROADCAST")
    if broadcast == "SCALAR":
        return _scalar(machine, name, "OP_SCALAR")
    return _read(machine, name, "" if broadcast == "NONE" else broadcast)


def _u85_operand(machine: Machine, mode: str, name: str) -> Signal:
    values = _u85_unscaled(machine, name)
    scale = Scale.from_u85_register(machine.registers, f"{name}_SCALE")
    if scale.is_identity:
        return values
    if mode in ("MUL", "DIV") or FeatureMap(machine, name).bits == 32:
        raise Unsupported(f"{name}_SCALE for this operation and precision")
    return scale.of(values).fitting(32, f"the scaled {name}")


def _u85_operands(machine: Machine, mode: str) -> tuple[Signal, Signal]:
    return _u85_operand(machine, mode, "IFM"), _u85_operand(machine, mode, "IFM2")


def _u55_operands(machine: Machine, mode: str) -> tuple[Signal, Signal]:
    """Only the IFM2 can be broadcast, so either feature map can be operand A."""
    registers = machine.registers

    def broadcasts(what: str) -> bool:
        return registers.choice("IFM2_BROADCAST", f"broadcast_{what.lower()}") == "ENABLE"

    a = _read(machine, "IFM")
    if broadcasts("constant"):
        FeatureMap(machine, "IFM2").require_bits(8, 16)
        b = _scalar(machine, "IFM2", "IFM2_SCALAR")
    else:
        b = _read(machine, "IFM2", "".join(filter(broadcasts, "HWC")))
    if registers.choice("IFM2_BROADCAST", "operand_order") == "ORDER_A":
        a, b = b, a
    return _u55_scale_operands(machine, a, b) if mode in ("ADD", "SUB") else (a, b)


def _u55_scale_operands(machine: Machine, a: Signal, b: Signal) -> tuple[Signal, Signal]:
    registers = machine.registers
    bits = FeatureMap(machine, "IFM").bits
    scale_mode = registers.choice("IFM_PRECISION", "scale_mode")
    multiplier = registers.number("OPA_SCALE", "scale")
    if scale_mode == "OPA_OPB_16":
        scales = multiplier, registers.number("OPB_SCALE")
        if multiplier > 0xFFFF or (bits == 32 and scales != (1, 1)):
            raise Unsupported(f"operand scales {scales} for a {bits}-bit IFM")
        return _times(a, scales[0]), _times(b, scales[1])
    if bits == 32:
        raise Unsupported(f"scale mode {scale_mode} for a 32-bit IFM")

    # Inferred from TFLite's addition, which this mode exists for: both operands gain fraction
    # bits, one is scaled and the other halved. OPA_SCALE's shift already counts those bits.
    input_shift = 20 if bits == 8 else 15
    rounding = registers.require("IFM_PRECISION", "round_mode", "DBL", "NATURAL")
    scale = Scale(multiplier, registers.number("OPA_SCALE", "shift"), rounding, input_shift)
    halved = 1 << (input_shift - 1)
    if scale_mode == "OPA_32":
        a, b = scale.of(a), _times(b, halved)
    else:
        a, b = _times(a, halved), scale.of(b)
    return a.fitting(32, "a scaled operand"), b.fitting(32, "a scaled operand")


def _times(operand: Signal, factor: int) -> Signal:
    if factor == 1:
        return operand
    return operand.then(lambda values: values * factor, operand.bound * factor)


def _check_amounts(amounts: Values) -> Values:
    for amount in (amounts.min(), amounts.max()):
        if not 0 <= amount < 32:
            raise Unsupported(f"a shift by {amount}")
    return amounts


def _low_word(values: Signal) -> Signal:
    return values.then(lambda wide: sign_extend(wide, 32), 1 << 31)


def _shift(machine: Machine, mode: str, values: Signal, amounts: Signal) -> Signal:
    amounts = amounts.then(_check_amounts)
    if mode == "SHL":
        # Inferred: the U85 loses the bits that leave the word, as the TOSA operator does.
        shifted = values.join(amounts, np.left_shift, values.bound << 31)
        return _low_word(shifted) if machine.npu.is_u85 else shifted
    if mode == "LSR":
        mask = (1 << FeatureMap(machine, "IFM").bits) - 1
        return _low_word(values.join(amounts, lambda a, b: (a & mask) >> b, mask))
    rounding = ofm_rounding(machine)
    return values.join(amounts, lambda a, b: shift_right(a, b, rounding), values.bound + 1)


def _leaky_relu(machine: Machine) -> Signal:
    """This is inferred from the scales that Vela gives TFLite's LEAKY_RELU."""
    FeatureMap(machine, "IFM").require_bits(8, 16)
    if not machine.npu.is_u85:
        values = _read(machine, "IFM")
        return _by_sign(values, global_scale(machine).of(values), values)
    values = _u85_unscaled(machine, "IFM")
    positive = Scale.from_u85_register(machine.registers, "IFM_SCALE").of(values)
    negative = Scale.from_u85_register(machine.registers, "IFM2_SCALE").of(values)
    return _scale_result(machine, "LRELU", _by_sign(values, negative, positive))


def _by_sign(values: Signal, negative: Signal, positive: Signal) -> Signal:
    return values.then(
        lambda x: np.where(x < 0, negative.compute(), positive.compute()),
        max(negative.bound, positive.bound),
    )


def _scale_result(machine: Machine, mode: str, values: Signal) -> Signal:
    """Applies the OFM scale, where Vela's constraints say that this operation has one."""
    ifm_bits = FeatureMap(machine, "IFM").bits
    if machine.npu.is_u85:
        can_shift = can_multiply = mode not in ("DIV", *_SHIFTS)
    else:
        can_shift = mode in ("ADD", "SUB", "MUL", "ABS")
        can_multiply = can_shift and max(ifm_bits, FeatureMap(machine, "OFM").bits) < 32
        if not can_shift and machine.registers.choice("OFM_PRECISION", "scale_mode") != "GLOBAL":
            return values
    scale = global_scale(machine)
    if mode == "MUL" and ifm_bits == 32:
        return _scale_wide_product(machine, scale, values)
    if (scale.shift != 0 and not can_shift) or (scale.multiplier != 1 and not can_multiply):
        raise Unsupported(
            f"an OFM scale of {scale.multiplier} >> {scale.shift} for this operation and precision"
        )
    return scale.of(values)


def _scale_wide_product(machine: Machine, scale: Scale, products: Signal) -> Signal:
    # Inferred: the multiplier is ignored. Vela's softmax sets one, and is exact only without it.
    values = replace(scale, multiplier=1).of(products)
    if machine.npu.is_u85 and scale.shift == 0 and FeatureMap(machine, "OFM").bits == 32:
        # Inferred: with clipping off, the low word is stored, as the TOSA operator requires.
        return _low_word(values)
    if not machine.npu.is_u85:
        # Inferred: the softmax of Vela's older compiler doubles 1.0 in Q30, and gives TFLite
        # Micro's result only if that saturates. Nothing shows what a larger overflow does.
        return values.then(lambda x: np.where(x >> 31 == 1, (1 << 31) - 1, x))
    return values
