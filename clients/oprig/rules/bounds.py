"""Says how far an element may be from its reference, for the judge and the dashboard's plots."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Output

Floats = NDArray[np.floating[Any]]


class Bounds(NamedTuple):
    """Holds a job's tolerance as it applies to one output."""

    atol: float
    rtol: float
    qtol: float
    scale: float | None

    @classmethod
    def of(cls, output: Output, tolerance: Tolerance) -> "Bounds":
        """Returns what an output was held to. Format 1 has one tolerance for all outputs."""
        atol, rtol = output.atol or tolerance.atol, output.rtol or tolerance.rtol
        qtol = tolerance.qtol if output.qtol is None else output.qtol
        return cls(atol or 0.0, rtol or 0.0, qtol, output.scale)

    def is_exact(self, array: NDArray[Any]) -> bool:
        """Integers must be exact, unless they have a scale and so are counted in LSBs."""
        return array.dtype.kind in "biu" and not self.scale

    def needed_atol(self, got: Floats, want: Floats) -> Floats:
        """Returns each element's least passing `atol`, which is infinite where none would pass."""
        with np.errstate(all="ignore"):
            error = np.abs(got - want)
            if self.scale:
                error = _in_whole_lsbs(error, np.maximum(abs(got), abs(want)), self.scale)
            needed = error - self.qtol * (self.scale or 0.0) - self.rtol * np.abs(want)
        if (finite := np.isfinite(got) & np.isfinite(want)).all():
            return np.asarray(needed)
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        return np.where(finite, needed, np.where(same, -np.inf, np.inf))


def _in_whole_lsbs(error: Floats, magnitude: Floats, scale: float) -> Floats:
    """Neighbouring quantized values are one LSB apart, whatever float32 made of each."""
    whole = np.rint(error / scale) * scale
    return np.where((whole > 0) & (np.abs(error - whole) <= magnitude * 2.0**-22), whole, error)
