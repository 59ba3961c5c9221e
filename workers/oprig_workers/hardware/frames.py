"""Defines the frames that a worker and the agent exchange. `docs/agent.md` describes them."""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

VERSION = 1
BLOCK = 4096
"""A frame has at most this much data, and a checksum covers this much memory."""
MOST_BLOCKS = 64

# Frames are delimited and escaped as in SLIP, RFC 1055.
_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_HEADER, _CHECK = struct.Struct("<BII"), struct.Struct("<I")
_REPLY = 0x80
REPLY_OVERHEAD = _HEADER.size + 1 + _CHECK.size
_MOST_NOISE = 2**14


class Kind(IntEnum):
    NONE = 0
    """The agent says this of its own accord."""
    HELLO = 1
    CLAIM = 2
    RELEASE = 3
    WRITE = 4
    FILL = 5
    READ = 6
    CHECKSUMS = 7
    RUN = 8


class Outcome(IntEnum):
    OK = 0
    WORKING = 1
    DAMAGED = 2
    NOT_HELD = 3
    BAD_REQUEST = 4
    STORE_FAILED = 5
    REFUSED = 6
    NPU_FAULT = 7


class Memory(IntEnum):
    ARENA = 0
    CONSTANTS = 1
    CACHE = 2


class Span(NamedTuple):
    memory: Memory
    offset: int
    size: int

    def part(self, start: int, size: int) -> "Span":
        return Span(self.memory, self.offset + start, min(size, self.size - start))

    def __bytes__(self) -> bytes:
        return struct.pack("<BII", *self)


class Reply(NamedTuple):
    kind: int
    session: int
    sequence: int
    outcome: int
    body: bytes = b""

    def __bytes__(self) -> bytes:
        body = bytes([self.outcome]) + self.body
        return encode(self.kind | _REPLY, self.session, self.sequence, body)


def encode(kind: int, session: int, sequence: int, body: bytes = b"") -> bytes:
    frame = _HEADER.pack(kind, session, sequence) + body
    frame += _CHECK.pack(zlib.crc32(frame))
    return _END + frame.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


class Decoder:
    """Finds the replies among all that a board prints."""

    def __init__(self) -> None:
        self._partial = b""
        self._noise = b""

    @property
    def noise(self) -> bytes:
        """Returns the latest bytes that were no frame, such as a boot loader's text."""
        return self._noise + self._partial

    @property
    def pending(self) -> int:
        """Counts the bytes of an unfinished frame."""
        return len(self._partial) - self._partial.count(_ESCAPE)

    def feed(self, data: bytes) -> Iterator[Reply | None]:
        """Yields None for what is damaged, or was never a frame."""
        *whole, partial = (self._partial + data).split(_END)
        self._partial = partial[-_MOST_NOISE:]
        for escaped in filter(None, whole):
            frame = escaped.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
            content, check = frame[: -_CHECK.size], frame[-_CHECK.size :]
            if len(content) < _HEADER.size or check != _CHECK.pack(zlib.crc32(content)):
                self._noise = (self._noise + escaped)[-_MOST_NOISE:]
                yield None
            # Any other whole frame is a request, which the line has echoed.
            elif content[0] & _REPLY and len(frame) >= REPLY_OVERHEAD:
                kind, session, sequence = _HEADER.unpack_from(content)
                outcome, body = content[_HEADER.size], content[_HEADER.size + 1 :]
                yield Reply(kind & ~_REPLY, session, sequence, outcome, body)
