"""Defines the far end of the firmware's UART, and the one that is a terminal or a file."""

import os
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from oprig_simulators.errors import Broken

EOT = b"\x04"
MOST_OUTPUT_BYTES = 16 * 2**20


class Shutdown(Exception):
    """A `Uart` raises this to end the run, with the status 0."""


class Uart(Protocol):
    def write(self, data: bytes) -> None:
        """Takes what the firmware has sent."""

    def fileno(self) -> int | None:
        """Returns a descriptor that is readable when `read` would not block, or else None."""

    def read(self) -> bytes:
        """Returns bytes for the firmware to receive. There may be none."""


@dataclass
class Output:
    """Passes on what firmware prints, as it comes and up to a limit."""

    file: BinaryIO
    left: int = MOST_OUTPUT_BYTES
    is_mid_line: bool = False

    def write(self, data: bytes) -> None:
        if kept := data[: self.left]:
            self.file.write(kept)
            self.file.flush()
            self.left, self.is_mid_line = self.left - len(kept), not kept.endswith(b"\n")
        if len(kept) < len(data):
            raise Broken(f"the firmware printed more than {MOST_OUTPUT_BYTES // 2**20} MiB")


@dataclass
class Console:
    output: Output
    source: BinaryIO | None = None
    stops_at_eot: bool = True
    shutdown_tag: bytes = b""
    _recent: bytes = b""

    def write(self, data: bytes) -> None:
        text, eot, _ = data.partition(EOT) if self.stops_at_eot else (data, b"", b"")
        self.output.write(text)
        tag = self.shutdown_tag
        self._recent = self._recent[-len(tag) :] + text if tag else b""
        if eot or (tag and tag in self._recent):
            raise Shutdown

    def fileno(self) -> int | None:
        return self.source.fileno() if self.source else None

    def read(self) -> bytes:
        assert self.source is not None
        if not (data := os.read(self.source.fileno(), 4096)):
            self.source = None
        return data
