"""Reads what a program's file says of itself, without its toolchain."""

import struct

from oprig.capture.headers import pte, tflite
from oprig.capture.headers.header import ProgramHeader
from oprig.job.programs import format_of

__all__ = ["ProgramHeader", "read_header"]


def read_header(data: bytes, method: str | None = None) -> ProgramHeader:
    """A damaged file gives next to nothing: the worker says what is wrong with it."""
    kind = format_of(data[:8])
    try:
        if kind:
            return tflite.read(data) if kind == "tflite" else pte.read(data, method)
    except (struct.error, LookupError, TypeError, ValueError):
        pass
    return ProgramHeader(kind or "pte", damaged=True)
