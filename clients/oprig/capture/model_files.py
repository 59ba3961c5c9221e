"""Knows a model's file by its bytes, whatever its name."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from oprig.capture.c_source import arrays_in, decode_source
from oprig.errors import CaptureError
from oprig.job import foreign
from oprig.job.limits import Limits
from oprig.job.programs import HEAD_BYTES, format_of, is_bundled
from oprig.spelling import quote, unknown

NO_MODEL = (
    "this is not a model, or it is damaged: it lacks the header of a .pte and of a .tflite file, "
    "and is no .pt2 and no C array of either"
)
# A byte takes up to this many characters in a C array.
SOURCE_PER_BYTE = 8


class NotAModel(CaptureError):
    """Nothing says what this file is."""


class BundledCase(NamedTuple):
    method: str
    inputs: list[Any]
    outputs: list[Any]


class ProgramFile(NamedTuple):
    data: bytes
    """This is a `.pte` or a `.tflite`."""
    cases: Sequence[BundledCase] = ()
    """A `.bpte` brings these tests."""


def is_program(head: bytes) -> bool:
    return format_of(head) is not None or is_bundled(head)


def starts_as_program(path: Path) -> bool:
    with suppress(OSError, ValueError), path.open("rb") as file:
        return is_program(file.read(HEAD_BYTES))
    return False


def model_name(path: Path) -> str:
    """Arm's kits call a model's source `kws.tflite.cpp`."""
    return path.stem.removesuffix(".tflite").removesuffix(".pte") or path.stem


def read_model(path: Path) -> Any:
    """Returns a `ProgramFile`, or the `ExportedProgram` in a `.pt2`.

    `models.c:kws` is the array `kws` of that file.
    """
    array = None
    try:
        if not path.exists() and ":" in path.name:
            name, _, array = path.name.rpartition(":")
            path = path.with_name(name)
        if path.is_dir() and (path / "saved_model.pb").exists():
            path /= "saved_model.pb"
        limits = Limits.from_environment()
        if excess := limits.excess("max_blob_bytes", path.stat().st_size / SOURCE_PER_BYTE):
            raise CaptureError(excess)
        with path.open("rb") as file:
            if file.read(2) != b"PK" or starts_as_program(path):
                return read_program(path.read_bytes(), array)
            with zipfile.ZipFile(file) as archive:
                members = archive.namelist()
            if why := foreign.name_by_members(members):
                raise CaptureError(why)
            from oprig.capture.exporting import load

            return load(file)
    except OSError as error:
        raise CaptureError(f"cannot read {path}: {error.strerror}") from None
    except zipfile.BadZipFile:
        raise CaptureError("this .pt2 or other zip file is damaged or cut short") from None
    except ValueError as error:
        raise CaptureError(f"cannot read {quote(str(path))}: {error}") from None
    except ImportError as error:
        raise CaptureError(f"reading a .pt2 file needs PyTorch: {error}") from error


def read_program(data: bytes, array: str | None = None) -> ProgramFile:
    """Takes the bytes of a `.pte`, a `.bpte` or a `.tflite`, or of C source that holds one."""
    if not is_program(data):
        if why := foreign.name_by_start(data):
            raise CaptureError(why)
        data = _from_source(decode_source(data), array)
    if not is_bundled(data):
        return ProgramFile(data)
    from oprig.capture.headers.bundled import read_bundled  # It loads numpy.

    program, cases = read_bundled(data)
    return ProgramFile(program, [BundledCase(*case) for case in cases])


def _from_source(text: str, wanted: str | None) -> bytes:
    if not (arrays := arrays_in(text, is_program)):
        why = foreign.name_by_text(text)
        raise CaptureError(why) if why else NotAModel(NO_MODEL)
    names = [name for name, _ in arrays]
    if wanted is not None and wanted not in names:
        raise CaptureError(unknown("array", wanted, names))
    first, *others = {data for name, data in arrays if wanted in (None, name)}
    if not others:
        return first
    if wanted or len(set(names)) == 1:
        raise CaptureError(
            f"`{wanted or names[0]}` is defined as {len(others) + 1} different models; run the "
            "file through the preprocessor with your build's flags, as with `cc -E`"
        )
    raise CaptureError(f"this holds the models {quote(names)}; pick one, as in FILE:{names[0]}")
