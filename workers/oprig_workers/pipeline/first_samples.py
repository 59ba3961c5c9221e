"""Keeps a data set's first samples as the program took and gave them, for a bundle's vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oprig.protocol.result import FIRST_SAMPLES
from oprig_workers.tensors.arrays import Array, savable

FEWEST, MOST = 4, 64
# Past the fewest samples, no more are kept than fit in this.
USUAL_BYTES = 2**21


@dataclass
class FirstSamples:
    most_bytes: int
    _arrays: dict[str, Any] = field(default_factory=dict)
    _count: int = 0
    _bytes: int = 0
    is_full: bool = False

    def add(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._bytes += sum(array.nbytes for array in (*inputs, *outputs))
        limit = self.most_bytes if self._count < FEWEST else min(self.most_bytes, USUAL_BYTES)
        self.is_full = self.is_full or self._count == MOST or self._bytes > limit
        if self.is_full:
            return
        for side, arrays in (("input", inputs), ("output", outputs)):
            for n, array in enumerate(arrays):
                self._arrays[f"sample{self._count}_{side}{n}"] = savable(np.array(array))
        self._count += 1

    def save(self, artifacts: Path) -> None:
        if self._arrays:
            np.savez(artifacts / FIRST_SAMPLES, **self._arrays)
