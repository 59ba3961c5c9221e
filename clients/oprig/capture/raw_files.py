"""Reads raw `.bin` files, which have only the bytes. The model gives their dtype and shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oprig.capture.mapping import contents_of
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError
from oprig.job.dtypes import DTYPES


@dataclass(frozen=True)
class RawFile:
    path: Path

    def read(self, spec: TensorSpec, *, several: bool = False) -> Any:
        """With `several`, the file may hold samples one after another, which get a first axis."""
        try:
            with self.path.open("rb") as file:
                data = contents_of(file)
        except OSError as error:
            raise CaptureError(f"{self.path}: {error.strerror}") from None
        if spec.dtype not in DTYPES or spec.dtype.startswith(("bfloat", "float8")):
            raise CaptureError(f"{self.path}: {spec.name} has a dtype that numpy cannot read")
        size, order = spec.size * DTYPES[spec.dtype].size, spec.dim_order
        if several and size and len(data) % size == 0:
            shape = (len(data) // size, *spec.shape)
            return from_memory(data, spec.dtype, shape, order and (0, *(n + 1 for n in order)))
        # Floats may stand for quantized values, and pixels for floats.
        for dtype in (spec.dtype, "float32" if "int" in spec.dtype else "uint8"):
            if len(data) == spec.size * DTYPES[dtype].size:
                return from_memory(data, dtype, spec.shape, order)
        each = " for each sample" if several else ""
        raise CaptureError(
            f"{self.path} has {len(data):,} bytes, but {spec.name} is {spec}, "
            f"which takes {size:,}{each}"
        )


def refuse_swapped(files: Sequence[Any], specs: Sequence[TensorSpec]) -> None:
    """Says so if raw files have the tensors' sizes, but in another order."""
    if not all(isinstance(file, RawFile) and file.path.is_file() for file in files):
        return
    sizes = [file.path.stat().st_size for file in files]
    wanted = [spec.size * DTYPES[spec.dtype].size for spec in specs if spec.dtype in DTYPES]
    if sizes != wanted and sorted(sizes) == sorted(wanted):
        order = ", ".join(
            f"{s.name} ({size:,} bytes)" for s, size in zip(specs, wanted, strict=True)
        )
        names = ", ".join(str(file.path) for file in files)
        raise CaptureError(f"by their sizes, the files {names} are swapped: the order is {order}")


def from_memory(data: Any, dtype: str, shape: Sequence[int], dim_order: Sequence[int]) -> Any:
    """Reads little-endian values whose axes lie in `dim_order`."""
    import numpy as np

    order = list(dim_order) or list(range(len(shape)))
    if sorted(order) != list(range(len(shape))) or min(shape, default=0) < 0:
        raise ValueError(f"a tensor has the sizes {list(shape)} and the dim order {order}")
    values = np.frombuffer(data, np.dtype(dtype).newbyteorder("<"))
    return values.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
