"""Multiplication by a scale, and a rounding shift."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.registers import Registers

# int64, or Python integers where a product needs more bits.
_Wide = NDArray[Any]

# What each mode adds before the shift, given the product, 2 ** shift and the second rounding term.
# These are the terms with which Vela folds constants.
_ROUNDING: dict[str, Callable[[_Wide, _Wide, _Wide], _Wide | int]] = {
    "NATURAL": lambda product, unit, double: unit >> 1,
    "SYMMETRIC": lambda product, unit, double: np.where(product < 0, unit - 1, unit) >> 1,
    "DOUBLE_SYMMETRIC": lambda product, unit, double: (
        (unit >> 1) + np.where(product < 0, -double, double)
    ),
    "DOUBLE_ASYMMETRIC": lambda product, unit, double: (unit >> 1) + double,
    "TRUNCATE_TO_ZERO": lambda product, unit, double: np.where(product < 0, unit - 1, 0),
    "TRUNCATE_TO_LOWER": lambda product, unit, double: 0,
}

_U55_NAMES = {"DBL": "DOUBLE_SYMMETRIC", "TRUNCATE": "TRUNCATE_TO_ZERO"}

_HEADROOM = 1 << 62


def _largest(factor: Values | int) -> int:
    return factor if isinstance(factor, int) else int(factor.max())


@dataclass(frozen=True)
class Scale:
    multiplier: Values | int
    shift: Values | int
    rounding: str
    # Double rounding acts as if the input were first shifted left by this many bits.
    input_shift: int = 0

    @classmethod
    def from_u85_register(cls, registers: Registers, name: str) -> "Scale":
        return cls(
            multiplier=registers.number(name, "scale"),
            shift=registers.number(name, "shift"),
            rounding=registers.choice(name, "round_mode"),
            input_shift=registers.number(name, "dbl_rnd"),
        )

    @property
    def is_identity(self) -> bool:
        multiplier, shift = self.multiplier, self.shift
        return isinstance(multiplier, int) and isinstance(shift, int) and multiplier == 1 << shift

    def apply(self, values: Values) -> Values:
        """Exact, except that results beyond 62 bits saturate."""
        if self.is_identity and self.input_shift == 0:
            return values
        largest = max(int(values.max()), -int(values.min())) * _largest(self.multiplier)
        fits = largest < _HEADROOM and _largest(self.shift) <= 62
        dtype = np.dtype(np.int64 if fits else object)
        shift = np.array(self.shift, dtype, ndmin=1)
        double = (shift > 31 - self.input_shift) * ((1 << 30) >> self.input_shift)
        rounding = _ROUNDING[_U55_NAMES.get(self.rounding, self.rounding)]

        product = values.astype(dtype, copy=False) * np.asarray(self.multiplier, dtype)
        product += rounding(product, 1 << shift, double)
        product >>= shift
        if not fits:
            product = np.clip(product, -_HEADROOM, _HEADROOM)
        return np.asarray(product, np.int64)
