"""Reads what a program's file says of itself, without its toolchain."""

from oprig.capture.headers import pte, tflite
from oprig.capture.headers.header import ProgramHeader
from oprig.capture.headers.tables import DAMAGE, TooManyReads
from oprig.errors import InvalidRequest
from oprig.job.foreign import START_BYTES, name_by_start, name_by_text
from oprig.job.programs import format_of, is_bundled

__all__ = ["ProgramHeader", "read_header", "read_upload"]

PACKED = "this is a .bpte or C source; give it to `oprig run` or `oprig.check`, which unpack it"
SOURCE_BYTES = 4096


def read_header(data: bytes, method: str | None = None) -> ProgramHeader:
    """A damaged file gives next to nothing: the worker says what is wrong with it."""
    kind = format_of(data[:8])
    try:
        if kind:
            return tflite.read(data) if kind == "tflite" else pte.read(data, method)
    except TooManyReads as error:
        raise InvalidRequest.at(("program",), f"this .{kind} is damaged: {error}") from None
    except DAMAGE:
        pass
    return ProgramHeader(kind or "pte", damaged=True)


def read_upload(data: bytes) -> ProgramHeader:
    """The service takes only a `.pte` or a `.tflite` as it is, and names any other file."""
    start = bytes(data[:START_BYTES])
    if format_of(start) is None:
        is_packed = is_bundled(start) or name_by_text(bytes(data[:SOURCE_BYTES]).decode("latin-1"))
        if why := name_by_start(start) or (PACKED if is_packed else None):
            raise InvalidRequest.at(("program",), why)
    return read_header(data)
