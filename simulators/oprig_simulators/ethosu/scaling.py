"""Multiplies by a scale, and shifts with rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.registers import Registers
from oprig_simulators.ethosu.signals import Signal, magnitude

# An integer or an array of them: int64, or Python's where a product needs more bits.
_Wide = Any

# What each mode adds before the shift, given 2 ** shift and the second rounding term: to any
# product, and to a negative one besides. These are the terms with which Vela folds constants.
_ROUNDING: dict[str, Callable[[_Wide, _Wide], tuple[_Wide, _Wide]]] = {
    "NATURAL": lambda unit, double: (unit >> 1, 0),
    "SYMMETRIC": lambda unit, double: (unit >> 1, ((unit - 1) >> 1) - (unit >> 1)),
    "DOUBLE_SYMMETRIC": lambda unit, double: ((unit >> 1) + double, -2 * double),
    "DOUBLE_ASYMMETRIC": lambda unit, double: ((unit >> 1) + double, 0),
    "TRUNCATE_TO_ZERO": lambda unit, double: (0, unit - 1),
    "TRUNCATE_TO_LOWER": lambda unit, double: (0, 0),
}

_U55_NAMES = {"DBL": "DOUBLE_SYMMETRIC", "TRUNCATE": "TRUNCATE_TO_ZERO"}

_HEADROOM = 1 << 62


def _largest(factor: Values | int) -> int:
    return factor if isinstance(factor, int) else int(factor.max())


def shift_right(values: Values, amounts: Values, rounding: str) -> Values:
    """Shifts by less than 32 bits, where no mode rounds twice."""
    always, if_negative = _ROUNDING[_U55_NAMES.get(rounding, rounding)](1 << amounts, 0)
    return np.asarray((values + always + (values < 0) * if_negative) >> amounts)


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

    def of(self, signal: Signal) -> Signal:
        if self.is_identity and self.input_shift == 0:
            return signal
        largest = signal.bound * _largest(self.multiplier)
        least_shift = self.shift if isinstance(self.shift, int) else int(self.shift.min())
        bound = min((largest >> least_shift) + 2, _HEADROOM)
        return signal.then(self._in_64_bits if self._fits(signal.bound) else self.apply, bound)

    def apply(self, values: Values) -> Values:
        """This is exact, except that results beyond 62 bits saturate."""
        if self._fits(magnitude(values)):
            return self._in_64_bits(values)
        exact = self._function(object)(values.astype(object))
        return np.asarray(np.clip(exact, -_HEADROOM, _HEADROOM), np.int64)

    def _fits(self, bound: int) -> bool:
        return bound * _largest(self.multiplier) < _HEADROOM and _largest(self.shift) <= 62

    @cached_property
    def _in_64_bits(self) -> Callable[[Values], Values]:
        return self._function(np.int64)

    def _function(self, dtype: type) -> Callable[[_Wide], _Wide]:
        multiplier: _Wide = np.asarray(self.multiplier, dtype)
        shift: _Wide = np.array(self.shift, dtype, ndmin=1)
        double = (shift > 31 - self.input_shift) * ((1 << 30) >> self.input_shift)
        rounding = _ROUNDING[_U55_NAMES.get(self.rounding, self.rounding)]
        always, if_negative = rounding(1 << shift, double)
        by_sign = np.count_nonzero(if_negative) > 0

        def scale(values: _Wide) -> _Wide:
            product = values * multiplier
            if by_sign:
                product += (product < 0) * if_negative
            product += always
            product >>= shift
            return product

        return scale
