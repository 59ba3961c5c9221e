"""Reads the files that stand for tensors, and narrows numpy's default dtypes."""

import math
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

from oprig.capture import pictures
from oprig.capture.mapping import MOST_IN_MEMORY, contents_of, new_spool
from oprig.capture.names import Naming, by_name, check_order, place_of
from oprig.capture.pictures import PictureFile
from oprig.capture.pixels import Pixels
from oprig.capture.ports import TensorSpec
from oprig.capture.raw_files import RawFile, refuse_swapped
from oprig.errors import CaptureError
from oprig.job.dtypes import DTYPES
from oprig.job.foreign import START_BYTES, name_by_start
from oprig.job.limits import Limits
from oprig.spelling import quote, unknown

ZIP_MAGIC, NPY_MAGIC = b"PK", b"\x93NUMPY"
RAW_SUFFIXES = (".bin", ".raw")
# What numpy and zipfile raise for a damaged file.
DAMAGE = (
    ValueError,
    TypeError,
    EOFError,
    SyntaxError,
    TokenError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


class Flat(list[Any]):
    """Holds a program's tensors in order, without the nesting, keywords and plain values."""

    def __init__(self, tensors: Iterable[Any] = (), names: Iterable[str | None] = ()) -> None:
        super().__init__(tensors)
        self.names = list(names) or [None] * len(self)
        """An `.npz` or a dict gave them these names."""

    @classmethod
    def join(cls, parts: Sequence["Flat"]) -> "Flat":
        return cls((t for part in parts for t in part), (n for part in parts for n in part.names))

    def has_each(self, wanted: Naming) -> bool:
        return by_name(self.names, [wanted]) is not None

    def arranged(self, *namings: Naming) -> list[Any]:
        """Takes the tensors by name if each wanted one is there, or else in order."""
        if (indices := by_name(self.names, namings)) is not None:
            return [self[index] for index in indices]
        check_order(self.names, namings)
        return list(self)

    def as_outputs(self, outputs: Sequence[Naming], inputs: Sequence[Naming]) -> list[Any]:
        """Works like `arranged`. An output that is left out would be a check not made."""
        used = by_name(self.names, outputs)
        for index, name in enumerate(self.names if used else ()):
            if index not in (used or ()) and place_of(name, inputs) is None:
                raise CaptureError(
                    f"the array {quote(name)} is none of the outputs ({', '.join(outputs[0])}), "
                    "so it would not be checked; give each that you want, as in FILE.npz:NAME"
                )
        return self.arranged(*outputs)


def is_array_file(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return (
        _without_key(value)[0].lower().endswith((".npy", ".npz", *RAW_SUFFIXES, *pictures.SUFFIXES))
    )


def _without_key(source: str) -> tuple[str, str | None]:
    """`data.npz:x` is the array x of that file."""
    path, _, key = source.rpartition(":")
    return (path, key) if path.lower().endswith(".npz") else (source, None)


def is_numpy(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def with_files_read(given: Any) -> Any:
    """A file, a list of files or an open `.npz` becomes a `Flat`. Anything else stays as it is."""
    if "numpy" in sys.modules and isinstance(given, sys.modules["numpy"].lib.npyio.NpzFile):
        return Flat(given.values(), given.keys())
    files = given if type(given) in (list, tuple) else [given]
    if files and all(map(is_array_file, files)):
        limits = Limits.from_environment()
        return Flat.join([read_arrays(Path(file), limits) for file in files])
    return given


def with_shapes_known(
    given: Any, specs: Sequence[TensorSpec], pixels: Pixels, *, several: bool = False
) -> Any:
    """Reads the raw files and the pictures in a `Flat`, as these tensors of the model.

    With `several`, each file may hold more samples of the model's one input.
    """
    if not (isinstance(given, Flat) and any(isinstance(t, RawFile | PictureFile) for t in given)):
        return given
    specs = [*specs] * len(given) if several and len(specs) == 1 else specs
    if not specs:
        raise CaptureError(
            "a .bin or a picture gets its shape from the model, and a module has none; "
            "give arrays or a folder of pictures, or export the module first"
        )
    if len(specs) != len(given):
        listed = ", ".join(map(str, specs))
        raise CaptureError(f"expected a file for each of {listed}, but got {len(given)}")
    if not several:
        refuse_swapped(given, specs)
    return Flat(map(partial(_read_as, pixels, several), given, specs), given.names)


def _read_as(pixels: Pixels, several: bool, item: Any, spec: TensorSpec) -> Any:
    if isinstance(item, RawFile):
        return item.read(spec, several=several)
    return item.read(spec, pixels) if isinstance(item, PictureFile) else item


def read_arrays(source: Path, limits: Limits) -> Flat:
    """A raw file or a picture stays unread, until `with_shapes_known` is given it."""
    name, key = _without_key(str(source))
    path = Path(name)
    if path.suffix.lower() in pictures.SUFFIXES:
        return Flat([PictureFile(path)])
    try:
        with path.open("rb") as file:
            start, size = file.read(START_BYTES), path.stat().st_size
            if start.startswith(NPY_MAGIC):
                return Flat([_read_array(file, size, limits)])
            if path.suffix.lower() in RAW_SUFFIXES and b"git-lfs" not in start:
                limits.check("max_blob_bytes", size)
                return Flat([RawFile(path)])
            if start.startswith(ZIP_MAGIC):
                return _read_archive(file, key, limits)
            raise ValueError(name_by_start(start) or "a file of raw bytes must end in .bin")
    except OSError as error:
        raise CaptureError(f"{path}: {error.strerror or error}") from None
    except DAMAGE as error:
        raise CaptureError(f"{path}: cannot be read as a .npy or .npz file: {error}") from None


def _read_archive(file: IO[bytes], key: str | None, limits: Limits) -> Flat:
    with zipfile.ZipFile(file) as archive:
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        if not members:
            raise ValueError("it holds no array")
        if key is not None and key not in members:
            raise ValueError(unknown("array", key, members))
        chosen = members if key is None else {key: members[key]}
        limits.check("max_blob_bytes", sum(member.file_size for member in chosen.values()))
        arrays = []
        for member in chosen.values():
            with archive.open(member) as stream:
                arrays.append(_read_array(stream, member.file_size, limits))
    # One that was asked for by name goes where it was put.
    return Flat(arrays, chosen if key is None else ())


def _read_array(file: IO[bytes], size: int, limits: Limits) -> Any:
    import numpy as np  # A tenth of a second that most suites need not spend.

    npy: Any = np.lib.format
    file.seek(0)
    # numpy sets aside whatever the header asks for, before it reads.
    first = npy.read_magic(file) == (1, 0)
    shape, by_column, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
        file
    )
    needed, left = math.prod(shape) * dtype.itemsize, size - file.tell()
    if not dtype.hasobject and not (0 <= needed <= left and max(shape, default=0) < 2**63):
        described = f"{dtype.name}{list(shape)}"
        raise ValueError(f"it is cut short: {described} takes {needed:,} bytes, not {left:,}")
    limits.check("max_blob_bytes", needed)
    if needed <= MOST_IN_MEMORY or dtype.hasobject:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    if isinstance(file, zipfile.ZipExtFile):
        with new_spool() as unpacked:
            shutil.copyfileobj(file, unpacked)
            start, data = 0, contents_of(unpacked)
    else:
        start, data = file.tell(), contents_of(file)
    values = np.frombuffer(data, dtype, math.prod(shape), start)
    return values.reshape(shape, order="F" if by_column else "C")


def narrowed(value: Any, dtype: str | None, what: str) -> Any:
    """Gives a float64 or int64 array the narrower dtype that is wanted of it.

    numpy makes those two unasked. Any other dtype, and a PyTorch tensor's, was somebody's choice.
    """
    if not is_numpy(value) or dtype not in DTYPES:
        return value
    np, integers = sys.modules["numpy"], DTYPES[dtype].integers
    if value.dtype.name == "float64" and dtype in ("float32", "float16"):
        with np.errstate(over="ignore"):
            narrow = value.astype(dtype)
        lost = np.isfinite(value) & ~np.isfinite(narrow)
    elif value.dtype.name == "int64" and integers is not None and dtype != "bool":
        narrow = value.astype(dtype)
        lost = narrow != value
    else:
        return value
    if lost.any():
        raise CaptureError(f"{what} holds {value[lost][0]}, which {dtype} cannot")
    return narrow


def fitted(value: Any, dtype: str | None, what: str) -> Any:
    """Works like `narrowed` where the model has this dtype, and also widens float16."""
    if is_numpy(value) and value.dtype.name == "float16" and dtype in ("float32", "float64"):
        return value.astype(dtype)
    return narrowed(value, dtype, what)


def takes_float64(target: Any) -> bool:
    """Says whether each target of a job can run float64, which only the CPU's kernels can."""
    targets = target if isinstance(target, list) else [target]
    return all(str(name).strip().lower() == "portable" for name in targets)
