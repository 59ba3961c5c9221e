"""Keeps large data in files that are mapped to memory, so that its size costs no RAM."""

import hashlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

MOST_IN_MEMORY = 2**23
PIECE_BYTES = 2**21

Blob = bytes | mmap.mmap
"""A large data set is a mapped file, which reads as bytes do."""


def contents_of(file: IO[bytes]) -> Blob:
    """The result outlives the open file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= MOST_IN_MEMORY:
        return file.read()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def release(value: Any) -> None:
    """Gives back the pages that have been read of a mapped file, or of an array that lies in it."""
    while not (value is None or isinstance(value, mmap.mmap)):
        value = value.obj if isinstance(value, memoryview) else getattr(value, "base", None)
    # Windows has no such call. Writable pages could hold changes, which it would drop.
    if value is not None and hasattr(mmap, "MADV_DONTNEED") and memoryview(value).readonly:
        value.madvise(mmap.MADV_DONTNEED)


def pieces(blob: Blob) -> Iterator[bytes]:
    for start in range(0, len(blob), PIECE_BYTES):
        yield blob[start : start + PIECE_BYTES]
        release(blob)


def digest_of(blob: Blob) -> str:
    digest = hashlib.sha256()
    for piece in pieces(blob):
        digest.update(piece)
    return digest.hexdigest()


def new_spool() -> IO[bytes]:
    """Returns a file for `contents_of`, which stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(MOST_IN_MEMORY)
