"""How far an element may be from its reference. The judge and the dashboard's plots share this."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Output

Floats = NDArray[np.floating[Any]]


class Bounds(NamedTuple):
    """A job's tolerance as it applies to one output."""

    atol: float
    rtol: float
    qtol: float
    scale: float | None

    @classmethod
    def of(cls, output: Output, tolerance: Tolerance) -> "Bounds":
        """What a result's output was held to. Format 1 has one tolerance for all outputs."""
        atol, rtol = output.atol or tolerance.atol, output.rtol or tolerance.rtol
        qtol = tolerance.qtol if output.qtol is None else output.qtol
        return cls(atol or 0.0, rtol or 0.0, qtol, output.scale)

    def needed_atol(self, got: Floats, want: Floats) -> Floats:
        """For each element, the least `atol` that passes it: infinite where none would."""
        with np.errstate(all="ignore"):
            error = np.abs(got - want)
            if self.scale:
                error = _in_whole_steps(error, np.maximum(abs(got), abs(want)), self.scale)
            needed = error - self.qtol * (self.scale or 0.0) - self.rtol * np.abs(want)
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        finite = np.isfinite(got) & np.isfinite(want)
        return np.where(finite, needed, np.where(same, -np.inf, np.inf))


def _in_whole_steps(error: Floats, magnitude: Floats, scale: float) -> Floats:
    """Neighbours on the grid are one step apart, whatever float32 made of each of them."""
    whole = np.rint(error / scale) * scale
    return np.where((whole > 0) & (np.abs(error - whole) <= magnitude * 2.0**-22), whole, error)
