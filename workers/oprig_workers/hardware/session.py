"""A session holds a board against all other workers, and uses its memory and its NPU."""

import socket
import struct
import time
import uuid
import zlib
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from oprig_workers.hardware.description import HELLO_BYTES, Hello, Identity
from oprig_workers.hardware.errors import BoardError, InUse, NpuError, OutOfTime, SessionLost
from oprig_workers.hardware.frames import BLOCK, MOST_BLOCKS, Kind, Outcome, Span
from oprig_workers.hardware.link import RESEND_S, Link, Request

LEASE_S = 10.0
"""A session on another machine loses the board once it has not used it for so long."""
NPU_S = 60.0
_LOOK_S = 0.5
# The agent answers nothing while it fills memory.
_FILL_BYTES = 2**20
_RAN = struct.Struct("<IIQI")
# The bits of the NPU's register STATUS. The last two are of one family each.
_FAULTS = {
    0x004: "a bus fault",
    0x010: "a command that it cannot parse",
    0x100: "an ECC fault",
    0x080: "weights that it cannot decode",
    0x200: "a wrong branch",
}


class Counters(NamedTuple):
    cycles: int
    """The NPU's cycle counter ran from the stream's start to its end."""
    active_cycles: int


class Regions(NamedTuple):
    """Says where one command stream finds its memory."""

    payload: Span
    weights: Span
    scratch: Span
    fast_scratch: Span


def holder_of(lock: object) -> int:
    """Names all who share a lock on this machine. The one that has it need not wait for others."""
    return zlib.crc32(f"{socket.gethostname()} {uuid.getnode()} {lock}".encode()) or 1


class Session:
    def __init__(
        self, link: Link, holder: int, patience_s: float = 0, *, waits: bool = True
    ) -> None:
        """Claims the board. `patience_s` is for one that is still booting.

        Unless it `waits`, it gives up as soon as it sees another holder at work.
        """
        self._link, self._waits = link, waits
        self.identity = self._claim(holder, patience_s)

    def release(self) -> None:
        """If this is lost, the lease runs out."""
        self._link.deadline = time.monotonic() + 2 * RESEND_S
        with suppress(BoardError, OutOfTime):
            self._ask(Kind.RELEASE, b"")

    def write(self, span: Span, data: bytes) -> None:
        def request(at: int, chunk: int) -> tuple[bytes, int]:
            part = span.part(at, chunk)
            return bytes(part) + data[at : at + part.size], 0

        at = 0
        while at < span.size:
            at += self._link.ask(Kind.WRITE, partial(request, at))[1]

    def read(self, span: Span) -> bytes:
        def request(at: int, chunk: int) -> tuple[bytes, int]:
            part = span.part(at, chunk)
            return bytes(part), part.size

        data = bytearray()
        while (at := len(data)) < span.size:
            reply, chunk = self._link.ask(Kind.READ, partial(request, at))
            data += _sized(reply.body, span.part(at, chunk).size)
        return bytes(data)

    def fill(self, span: Span, byte: int) -> None:
        for at in range(0, span.size, _FILL_BYTES):
            self._ask(Kind.FILL, bytes(span.part(at, _FILL_BYTES)) + bytes([byte]))

    def load(self, span: Span, data: bytes) -> int:
        """Sends and checks the blocks that the board does not hold yet. Returns their size."""
        step, sent = MOST_BLOCKS * BLOCK, 0
        for start in range(0, span.size, step):
            part, own = span.part(start, step), data[start : start + step]
            for at in (missing := self._differing(part, own)):
                self.write(part.part(at, BLOCK), own[at : at + BLOCK])
                sent += part.part(at, BLOCK).size
            if missing and (wrong := self._differing(part, own)):
                place = f"byte {part.offset + wrong[0]:,} of its {part.memory.name.lower()}"
                raise BoardError(f"its memory does not keep what was written, from {place} on")
        return sent

    def run(self, regions: Regions) -> Counters:
        body = b"".join(map(bytes, regions))
        reply, _ = self._link.ask(Kind.RUN, _fixed(body, _RAN.size), work_s=NPU_S)
        status, position, *counts = _RAN.unpack(_sized(reply.body, _RAN.size))
        if reply.outcome == Outcome.REFUSED:
            raise NpuError("the NPU's driver refuses the command stream")
        if reply.outcome == Outcome.NPU_FAULT:
            faults = " and ".join(what for bit, what in _FAULTS.items() if status & bit)
            word = f" (STATUS {status:#x})" if status else ""
            # The NPU reads ahead, so this does not name the command that went wrong.
            place = f", having read {position:,} bytes of its commands" if position else ""
            raise NpuError(f"the NPU reports {faults or 'a fault'}{word}{place}")
        return Counters(*counts)

    def _differing(self, span: Span, data: bytes) -> list[int]:
        starts = range(0, span.size, BLOCK)
        held = self._ask(Kind.CHECKSUMS, bytes(span), 4 * len(starts))
        checksums = struct.unpack(f"<{len(starts)}I", _sized(held, 4 * len(starts)))
        pairs = zip(starts, checksums, strict=True)
        return [at for at, checksum in pairs if checksum != zlib.crc32(data[at : at + BLOCK])]

    def _claim(self, holder: int, patience_s: float) -> Identity:
        """The agent has no clock, so whoever waits for it times the lease."""
        seen, since = None, 0.0
        while True:
            reply, _ = self._link.ask(Kind.HELLO, _fixed(b"", HELLO_BYTES), patience_s=patience_s)
            hello, now = Hello.read(reply.body), time.monotonic()
            is_active = seen not in (None, hello.activity)
            if hello.activity != seen:
                seen, since = hello.activity, now
            if hello.holder in (0, holder) or now - since > LEASE_S:
                with suppress(SessionLost):
                    self._ask(Kind.CLAIM, struct.pack("<II", holder, hello.activity))
                    return hello.identity
            if now + _LOOK_S > self._link.deadline or (is_active and not self._waits):
                raise InUse
            time.sleep(_LOOK_S)

    def _ask(self, kind: Kind, body: bytes, reply_bytes: int = 0) -> bytes:
        return self._link.ask(kind, _fixed(body, reply_bytes))[0].body


def _fixed(body: bytes, reply_bytes: int) -> Request:
    return lambda chunk: (body, reply_bytes)


def _sized(body: bytes, size: int) -> bytes:
    if len(body) != size:
        raise BoardError(f"it answers with {len(body)} bytes, where {size} are due")
    return body
