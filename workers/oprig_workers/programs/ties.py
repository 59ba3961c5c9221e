"""Quantize kernels disagree on a value that lies halfway between two steps, within rounding.

One input that is one LSB off moves most outputs of a deep model, by several. So such a value is
moved a millionth to one side, where every kernel gives the same integer.
"""

from collections.abc import Callable

import numpy as np

from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.programs.program_io import TO_LSBS
from oprig_workers.tensors.arrays import Array

Rounding = Callable[[Array, float], Array]
"""This takes float32 values and a scale, and gives whole LSBs."""

# As a share of the value. A kernel rounds three times in float32, each time by 2**-24 at most.
_NEAR = 2.0**-22
_CLEAR = 2.0**-20


def _inverse(scale: float) -> np.float32:
    return np.float32(1) / np.float32(scale)


def as_portable(values: Array, scale: float) -> Array:
    return np.asarray(np.rint(values * _inverse(scale)))


def as_helium(values: Array, scale: float) -> Array:
    """Helium has a fused multiply-add, which never rounds the product."""
    return np.asarray(np.rint(values.astype(np.float64) * _inverse(scale)))


AS_PYTORCH: Rounding = TO_LSBS["pte"]
ROUNDINGS: tuple[Rounding, ...] = (AS_PYTORCH, as_portable, as_helium)


def break_ties(values: Array, qparams: QuantParams | None, rounding: Rounding) -> Array:
    """Returns values that each kernel quantizes as `rounding` does these. Most stay the same."""
    if qparams is None or values.dtype != np.float32:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        lsbs = values.astype(np.float64) / qparams.scale
        tie = np.floor(lsbs) + 0.5
        code = tie + qparams.zero_point
        is_near = np.abs(lsbs - tie) <= np.abs(tie) * _NEAR
        is_near &= (qparams.minimum < code) & (code < qparams.maximum)
        if not is_near.any():
            return values
        side = np.sign(rounding(values, qparams.scale) - tie)
        moved = values.copy(order="K")
        np.copyto(moved, (tie + side * np.abs(tie) * _CLEAR) * qparams.scale, where=is_near)
    return moved
