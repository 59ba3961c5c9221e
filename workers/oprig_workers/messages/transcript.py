"""Captures what native code prints, which is often its only report of what went wrong."""

import ctypes
import os
import re
import sys
from pathlib import Path

TAIL_BYTES = 64 * 1024
COMPLAINT = re.compile(
    r"^(?:\[\w+\.(?:cpp|h):\d+\]|[EF] [\d:.]+ executorch:|(?:fatal )?error\b|warning: unsupported"
    r"|\s*Could not find a valid|terminate called|\s+what\(\):|.*Assertion .* failed).*",
    re.IGNORECASE | re.MULTILINE,
)
SOURCE_PLACE = re.compile(r"^(?:\[\w+\.\w+:\d+\]|[EF] [\d:.]+ executorch:\S+\])\s*")

_libc = ctypes.CDLL(None)


def flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    _libc.fflush(None)


def send_to(log: Path) -> None:
    """Points descriptors 1 and 2 at a file that can be read back."""
    flush()
    descriptor = os.open(log, os.O_RDWR | os.O_APPEND | os.O_CREAT)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def mark() -> int:
    flush()
    return os.fstat(2).st_size


def since(start: int, most: int = TAIL_BYTES) -> str:
    end = mark()
    start = max(start, end - most)
    return os.pread(2, end - start, start).decode(errors="replace") if end > start else ""


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - TAIL_BYTES))
        return file.read().decode(errors="replace")


def complaints(text: str) -> list[str]:
    """Returns the lines in which the runtime, Vela or the C library reports an error."""
    lines = (SOURCE_PLACE.sub("", line.strip()) for line in COMPLAINT.findall(text))
    return list(dict.fromkeys(lines))
