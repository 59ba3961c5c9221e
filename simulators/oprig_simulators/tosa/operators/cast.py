"""Executes CAST."""

from itertools import permutations, product

import numpy as np

from oprig_simulators.tosa.checks import require
from oprig_simulators.tosa.dtypes import (
    BF16,
    BOOL,
    FLOATS,
    FP8S,
    FP16,
    FP32,
    INT32,
    INTEGERS,
    Array,
    TosaDType,
    widen,
)
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator

_BF16_DIGITS = 8


def cast(node: Node, x: Array) -> Array:
    source, target = node.input.type, node.output.type
    if target is BOOL:
        return widen(x).astype(BOOL.dtype)
    if source.is_float and not target.is_float:
        return _float_to_integer(widen(x), target)
    if source is INT32 and target is BF16:
        # ml_dtypes goes through float32, and rounding twice can miss the nearest value.
        fraction, exponent = np.frexp(x.astype(np.float64))
        digits = np.rint(np.ldexp(fraction, _BF16_DIGITS))
        return np.asarray(np.ldexp(digits, exponent - _BF16_DIGITS))
    return widen(x).astype(np.float64) if target.is_float else x


def _float_to_integer(x: Array, target: TosaDType) -> Array:
    # This condition is in the specification's precision rules, not its pseudocode. The reference
    # model lets NaN through, as whatever its host's processor makes of it.
    require(~np.isnan(x), "input is not NaN", x)
    return np.clip(np.rint(x), target.minimum, target.maximum)


_ONE_WAY = (
    *product(INTEGERS, FLOATS),
    *product(FP8S, FLOATS),
    (FP16, FP32),
    (BF16, FP32),
    # Not in 1.0, but ExecuTorch emits it there and the reference model accepts it.
    (BOOL, FP32),
)
_CASTS = (*permutations((BOOL, *INTEGERS), 2), *_ONE_WAY, *((b, a) for a, b in _ONE_WAY))

OPERATORS = {"CAST": Operator(cast, "in -> out", _CASTS)}
