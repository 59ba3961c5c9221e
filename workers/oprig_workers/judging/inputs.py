"""What quantizing does to float inputs, where no float model can show the effect on the outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oprig.protocol.findings import Finding
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid

# Of the values that are not zero, as a picture's background is zero in any unit.
MOST_CLIPPED = 0.5
# Samples that vary by less than this many steps reach the model all but alike.
FEWEST_STEPS = 2


@dataclass
class InputRange:
    """One input, over any number of samples."""

    index: int
    grid: Grid
    samples: int = 0
    nonzero: int = 0
    clipped: int = 0
    rounded: int = 0
    lowest: float = np.inf
    highest: float = -np.inf

    def add(self, batch: Sequence[Array]) -> None:
        if "float" not in batch[0].dtype.name:
            return
        values, grid = np.stack(batch).astype(np.float32), self.grid
        with np.errstate(all="ignore"):
            steps = values / np.float32(grid.scale) + grid.zero_point
            self.rounded += np.count_nonzero(np.abs(steps - np.rint(steps)) > 0.01)
        self.clipped += np.count_nonzero((steps < grid.minimum - 1) | (steps > grid.maximum + 1))
        self.samples, self.nonzero = (
            self.samples + len(batch),
            self.nonzero + np.count_nonzero(values),
        )
        self.lowest = float(np.fmin.reduce(values, None, initial=self.lowest))
        self.highest = float(np.fmax.reduce(values, None, initial=self.highest))

    def findings(self) -> Iterator[Finding]:
        grid = self.grid
        ranges = (
            f"they run from {self.lowest:.4g} to {self.highest:.4g}, and the model takes "
            f"{grid.lowest:.4g} to {grid.highest:.4g}. Scale them as in calibration"
        )
        if self.clipped > MOST_CLIPPED * self.nonzero:
            share = f"{self.clipped / self.nonzero:.0%} of the nonzero values of input {self.index}"
            yield Finding.of("clipping", f"{share} clip: {ranges}")
        elif self.samples > 1 and self.rounded and 0 < self._steps < FEWEST_STEPS:
            lost = f"the values of input {self.index} span only {self._steps:.2g} steps"
            yield Finding.of("collapse", f"{lost}: {ranges}")

    @property
    def _steps(self) -> float:
        return (self.highest - self.lowest) / self.grid.scale
