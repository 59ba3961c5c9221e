"""Computes the 16-bit TANH and SIGMOID. Both interpolate in one table of the sigmoid.

Inferred: the arithmetic is that of TFLite's reference kernels, for which Vela uses them.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources

import numpy as np

from oprig_simulators.ethosu.integers import Values

_HALF = 1 << 15
_SEGMENTS = 512

Segments = Callable[[Values], tuple[Values, Values]]
"""This looks up the base and the slope of each segment."""


@dataclass(frozen=True)
class Curve:
    fraction_bits: int
    offset: int
    shift: int
    lowest: int

    def apply(self, values: Values, segments: Segments) -> Values:
        middle = _SEGMENTS // 2
        limit = (middle << self.fraction_bits) - 1
        segment, fraction = np.divmod(np.clip(values, -limit, limit), 1 << self.fraction_bits)
        base, slope = segments(segment + middle)
        height = ((base + self.offset) << self.fraction_bits) + slope * fraction
        rounding = (1 << (self.shift - 1)) - (values < 0)
        return np.asarray(np.clip((height + rounding) >> self.shift, self.lowest, _HALF - 1))


CURVES = {
    "TANH": Curve(fraction_bits=8, offset=0, shift=8, lowest=1 - _HALF),
    "SIGMOID": Curve(fraction_bits=9, offset=_HALF, shift=10, lowest=1),
}


def built_in_segments(segments: Values) -> tuple[Values, Values]:
    bases, slopes = built_in_table()
    return bases[segments], slopes[segments]


@functools.cache
def built_in_table() -> tuple[Values, Values]:
    """Returns the bases and slopes that the U55 and U65 hold. The U85 loads its own."""
    text = (resources.files(__package__) / "tables" / "sigmoid.json").read_text()
    values = np.array(json.loads(text)["sigmoid"]["values"], np.int64)
    upper = np.append(values, values[-1]) - _HALF
    points = np.concatenate((-upper[:0:-1], upper))
    return points[:-1], np.diff(points)
