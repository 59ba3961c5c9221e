"""Keeps the outputs of all of a data set's samples, as artifacts."""

from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from oprig.job.limits import Limits
from oprig_workers.judging.reference import Sample
from oprig_workers.tensors.arrays import Array, savable

CUT_SHORT = "Only the outputs of the first {:,} samples were kept, as there are {}."
UNLIKE = "The samples' outputs were not kept, as their shapes vary."


class KeptOutputs:
    """Writes them beside the artifacts, and moves them there once they are whole."""

    def __init__(self, artifacts: Path, count: int, limits: Limits, *, has_floats: bool) -> None:
        """`has_floats` says that a model which is not quantized gives the references."""
        self._artifacts, self._count, self._limits = artifacts, count, limits
        self._has_floats, self._done = has_floats, 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self.notes: list[str] = []

    def add(self, batch: list[Sample]) -> None:
        rows = list(map(self._arrays, batch))
        if not self._done:
            self._start(rows[0])
        rows, self._done = rows[: max(0, self._count - self._done)], self._done + len(rows)
        if any({name: one.shape for name, one in row.items()} != self._shapes for row in rows):
            self._count, self._shapes, self.notes = 0, {}, [UNLIKE]
        for name in self._shapes:
            with (self._artifacts.parent / name).open("ab") as file:
                file.writelines(row[name].tobytes() for row in rows)

    def finish(self) -> None:
        for name in self._shapes:
            (self._artifacts.parent / name).replace(self._artifacts / name)

    def _start(self, row: dict[str, Array]) -> None:
        size = sum(array.nbytes for array in row.values())
        if excess := self._limits.excess("max_kept_bytes", size * self._count):
            self._count = self._limits.max_kept_bytes // size
            self.notes = [CUT_SHORT.format(self._count, excess)]
        for name, array in row.items() if self._count else ():
            self._shapes[name] = array.shape
            shape, dtype = (self._count, *array.shape), array.dtype.str
            with (self._artifacts.parent / name).open("wb") as file:
                header = {"descr": dtype, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, header)  # type: ignore[no-untyped-call]

    def _arrays(self, sample: Sample) -> dict[str, Array]:
        references = sample.answers.references
        floats = (one.original if one.quantized or self._has_floats else None for one in references)
        return {
            f"samples_{stem}{index}.npy": savable(np.asarray(array))
            for stem, arrays in (("output", sample.got), ("float", floats))
            for index, array in enumerate(arrays)
            if array is not None
        }
