"""Executes RESCALE, whose fixed-point scaling AVG_POOL2D shares."""

from itertools import product

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.tosa.checks import (
    check_shape,
    error_if,
    require,
    require_fits,
    require_within,
)
from oprig_simulators.tosa.dtypes import (
    INT8,
    INT16,
    INT32,
    INT48,
    INTEGERS,
    Array,
    TosaDType,
    widen,
)
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator


def apply_scale_32(value: Array, multiplier: Array, shift: Array, *, double_round: bool) -> Array:
    """All three are int64, and broadcast to the shape of `value`."""
    half = _rounding(multiplier, shift)
    if value.min() < -half.min() or value.max() >= half.min():
        condition = "-(1 << (shift - 1)) <= value < (1 << (shift - 1))"
        require((value >= -half) & (value < half), condition, value)
    result: Array = value * multiplier
    result += half
    if double_round:
        nudge = np.where(shift > 31, 1 << 30, 0)
        result += nudge - (value < 0) * (2 * nudge)
    result >>= shift
    return result


def apply_scale_16(value: Array, multiplier: Array, shift: Array) -> Array:
    result: Array = (value * multiplier + _rounding(multiplier, shift)) >> shift
    require_fits(result, INT32, "result")
    return result


def _rounding(multiplier: Array, shift: Array) -> Array:
    require(multiplier >= 0, "multiplier >= 0", multiplier)
    require_within(shift, 2, 62, "shift")
    return 1 << (shift - 1)


def rescale(
    node: Node, x: Array, multiplier: Array, shift: Array, in_zp: Array, out_zp: Array
) -> Array:
    attributes, in_t, out_t = node.attributes, node.input.type, node.output.type
    _check_attributes(node)
    channels = x.shape[-1] if attributes.per_channel else 1
    check_shape(multiplier, (channels,), "multiplier")
    check_shape(shift, (channels,), "shift")
    input_zp = _zero_point(in_zp, in_t, attributes.input_unsigned, "input_zp")
    output_zp = _zero_point(out_zp, out_t, attributes.output_unsigned, "output_zp")

    value = _extend(np.atleast_1d(x), in_t, attributes.input_unsigned)
    if input_zp:
        value -= input_zp
    if attributes.scale32:
        double_round = attributes.rounding_mode == "DOUBLE_ROUND"
        result = apply_scale_32(value, widen(multiplier), widen(shift), double_round=double_round)
    else:
        result = apply_scale_16(value, widen(multiplier), widen(shift))
    if output_zp:
        result += output_zp
        require_fits(result, INT32, "result + output_zp")
    if attributes.output_unsigned:
        np.clip(result, 0, (1 << out_t.bits) - 1, out=result)
    else:
        np.clip(result, out_t.minimum, out_t.maximum, out=result)
    return result.reshape(x.shape)


def _extend(values: Array, type_: TosaDType, unsigned: bool) -> Array:
    """TOSA's integers have no sign of their own: the attributes say how to read them."""
    return widen(values) & ((1 << type_.bits) - 1) if unsigned else widen(values)


def _zero_point(operand: Array, type_: TosaDType, unsigned: bool, name: str) -> int:
    check_shape(operand, (1,), name)
    value = int(_extend(operand, type_, unsigned)[0])
    if type_ is INT16 and unsigned:
        error_if(value not in (0, 32768), f"{name} must be 0 or 32768, but is {value}")
    elif type_ is not INT8:
        error_if(value != 0, f"{name} must be 0 for {type_}, but is {value}")
    return value


def _check_attributes(node: Node) -> None:
    attributes, in_t, out_t = node.attributes, node.input.type, node.output.type
    rounding_mode, scale32 = attributes.rounding_mode, attributes.scale32
    if rounding_mode == "INEXACT_ROUND":
        raise Unsupported("INEXACT_ROUND has no one right result")
    error_if(rounding_mode == "UNKNOWN", "it has no rounding_mode")
    error_if(rounding_mode == "DOUBLE_ROUND" and not scale32, "DOUBLE_ROUND needs scale32")
    mul_t = INT32 if scale32 else INT16
    error_if(node.inputs[1].type is not mul_t, f"multiplier must be {mul_t}")
    error_if(attributes.per_channel and not node.input.shape, "per_channel needs rank 1 or more")
    error_if(
        attributes.input_unsigned and attributes.output_unsigned,
        "input and output cannot both be unsigned",
    )
    error_if(
        (attributes.input_unsigned or attributes.output_unsigned)
        and max(in_t.bits, out_t.bits) > 16,
        f"there is no unsigned form from {in_t} to {out_t}",
    )


_TYPES = (*product(INTEGERS, (INT16, INT32), INTEGERS), *product([INT48], [INT16], INTEGERS))

OPERATORS = {"RESCALE": Operator(rescale, "in mul INT8 in out -> out", _TYPES)}
