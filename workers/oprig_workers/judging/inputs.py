"""Checks what quantizing does to float inputs, where no float model can show the effect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oprig.protocol.findings import Finding
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

# This share of the nonzero values may clip. A picture's background is zero in any unit.
# Data from -1 to 1, given to a model for 0 to 1, clips about half.
MOST_CLIPPED = 0.4
# A histogram observer's range can end a little short of the data. This is one LSB in 8 bits.
SLACK = 1 / 255
# Samples that vary by less than this many LSBs reach the model all but alike.
FEWEST_LSBS = 8


@dataclass
class InputRange:
    """Tracks the values of one input, over any number of samples."""

    index: int
    qparams: QuantParams
    samples: int = 0
    nonzero: int = 0
    clipped: int = 0
    rounded: int = 0
    lowest: float = np.inf
    highest: float = -np.inf

    def add(self, batch: Sequence[Array]) -> None:
        if "float" not in batch[0].dtype.name:
            return
        values, qparams = np.stack(batch).astype(np.float32), self.qparams
        with np.errstate(all="ignore"):
            lsbs = values / np.float32(qparams.scale) + qparams.zero_point
            self.rounded += np.count_nonzero(np.abs(lsbs - np.rint(lsbs)) > 0.01)
        # A NaN is in no range.
        slack = max((qparams.maximum - qparams.minimum) * SLACK, 1)
        within = (lsbs >= qparams.minimum - slack) & (lsbs <= qparams.maximum + slack)
        self.clipped += np.count_nonzero(~within)
        self.samples, self.nonzero = (
            self.samples + len(batch),
            self.nonzero + np.count_nonzero(values),
        )
        self.lowest = float(np.fmin.reduce(values, None, initial=self.lowest))
        self.highest = float(np.fmax.reduce(values, None, initial=self.highest))

    def findings(self) -> Iterator[Finding]:
        qparams = self.qparams
        ranges = (
            f"they run from {self.lowest:.4g} to {self.highest:.4g}, and the model takes "
            f"{qparams.lowest:.4g} to {qparams.highest:.4g}. Scale them as in calibration"
        )
        if self.clipped > MOST_CLIPPED * self.nonzero:
            share = f"{self.clipped / self.nonzero:.0%} of the nonzero values of input {self.index}"
            yield Finding.of("clipping", f"{share} clip: {ranges}")
        elif self.samples > 1 and self.rounded and 0 < self._lsbs < FEWEST_LSBS:
            lost = f"the values of input {self.index} span only {self._lsbs:.2g} LSBs"
            yield Finding.of("collapse", f"{lost}: {ranges}")

    @property
    def _lsbs(self) -> float:
        return (self.highest - self.lowest) / self.qparams.scale
