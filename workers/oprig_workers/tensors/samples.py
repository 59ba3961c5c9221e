"""Reads each sample of a data set when it is wanted, so that their number costs no memory."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, overload

import numpy as np

from oprig.job.tensor import Tensor
from oprig_workers.tensors.arrays import Array, numpy_dtype
from oprig_workers.tensors.values import in_pieces


class SampleFile:
    """Reads the samples of one input from a file."""

    def __init__(self, tensor: Tensor, entropy: Sequence[int], blobs: Path, like: Array) -> None:
        self._dtype, self._like = numpy_dtype(tensor.element_type), like
        self._size = math.prod(tensor.dimensions[1:]) * self._dtype.itemsize
        self._file = (blobs / tensor.blob).open("rb") if tensor.blob else _written(tensor, entropy)
        weakref.finalize(self, self._file.close)

    def read(self, index: int) -> Array:
        """Returns a sample in the shape and the layout of the input that it stands for."""
        data = os.pread(self._file.fileno(), self._size, index * self._size)
        sample = np.empty_like(self._like)
        stored = np.uint8 if self._dtype.kind == "b" else self._dtype
        sample[...] = np.frombuffer(data, stored).reshape(sample.shape)
        return sample


def _written(tensor: Tensor, entropy: Sequence[int]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as its stack)
    for piece in in_pieces(tensor, entropy):
        file.write(piece.tobytes())
    file.flush()
    return file


@dataclass(frozen=True)
class SampleReader(Sequence[list[Array]]):
    stacks: Sequence[SampleFile | Array]
    """An input that has no samples is the same array in each."""
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[list[Array]]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> list[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> "SampleReader": ...
    def __getitem__(self, index: int | slice) -> "list[Array] | SampleReader":
        if isinstance(index, slice):
            return replace(self, numbers=self.numbers[index])
        number = self.numbers[index]
        return [one.read(number) if isinstance(one, SampleFile) else one for one in self.stacks]
