"""Sends requests to the agent, and sends each again until its reply comes through whole."""

import errno
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oprig.spelling import printable
from oprig_workers.hardware import frames
from oprig_workers.hardware.description import Address
from oprig_workers.hardware.errors import BoardError, InUse, NpuError, OutOfTime, SessionLost
from oprig_workers.hardware.frames import BLOCK, Kind, Outcome, Reply

SILENCE_S = 5.0
"""A board that has given no good reply for so long has hung, or talks nonsense."""
RESEND_S = 0.25
LINES = ("dtr", "rts")
# A line that has been quiet for one poll after a damaged frame has nothing more to bring.
_POLL_S = 0.02
_PULSE_S = 0.1
_LEAST_CHUNK, _FIRST_CHUNK = 32, 1024
_BITS_PER_BYTE = 10
_MOST_QUOTED = 80

Request = Callable[[int], tuple[bytes, int]]
"""This takes the most data that a frame should have. It gives a body, and the reply's size."""


class Link:
    def __init__(self, address: Address, deadline: float = math.inf) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        # A worker with no board does without it.
        import serial
        import serial.rfc2217

        self._address, self.deadline = address, deadline
        self._decoder = frames.Decoder()
        self._session, self._sequence = 1 + secrets.randbelow(2**32 - 1), 0
        self._chunk, self._usual_s = _FIRST_CHUNK, 0.0
        self.resent = 0
        try:
            self._port = port = serial.serial_for_url(
                address.url, address.baud, timeout=_POLL_S, exclusive=True, do_not_open=True
            )
            # It has no such setting, and its socket has a timeout of its own.
            if not isinstance(port, serial.rfc2217.Serial):
                port.write_timeout = SILENCE_S
            # Opening asserts both lines, which would hold this board in reset.
            if address.reset in LINES:
                setattr(port, address.reset, False)
            port.open()
        except Exception as error:
            # pyserial has no one type for a wrong URL, a port that is gone, or a peer's nonsense.
            if getattr(error, "errno", None) == errno.EWOULDBLOCK:
                raise InUse from None
            raise BoardError(f"its port does not open: {error}") from None

    @property
    def printed(self) -> bytes:
        """Returns the latest that the board has printed outside frames."""
        return self._decoder.noise

    def pulse(self, line: str) -> None:
        with _line_errors():
            setattr(self._port, line, True)
            time.sleep(_PULSE_S)
            setattr(self._port, line, False)

    def close(self) -> None:
        # pyserial sleeps for 0.3 s once it has closed a socket.
        closing = threading.Thread(target=self._port.close, daemon=True)
        closing.start()
        closing.join(_POLL_S if "://" in self._address.url else SILENCE_S)

    def ask(
        self, kind: Kind, request: Request, *, patience_s: float = 0, work_s: float = math.inf
    ) -> tuple[Reply, int]:
        """Returns the reply, and the chunk size that its request was made for.

        `work_s` limits how long the agent may go on saying that the NPU is working.
        """
        began = time.monotonic()
        self._heard_at, body, misses = began, None, 0
        while True:
            chunk = self._chunk
            wanted, reply_bytes = request(chunk)
            if wanted != body:
                body, self._sequence = wanted, self._sequence + 1
            frame = frames.encode(kind, self._session, self._sequence, wanted)
            on_wire_s = (len(frame) + 2 * reply_bytes) * _BITS_PER_BYTE / self._address.baud
            wait_s = min(max(RESEND_S, 3 * self._usual_s) * 2 ** min(misses, 2), SILENCE_S / 4)
            sent_at = time.monotonic()
            with _line_errors():
                self._port.write(frame)
                reply = self._listen(kind, reply_bytes, sent_at + wait_s + on_wire_s)
            now = time.monotonic()
            if reply and reply.outcome != Outcome.WORKING:
                if kind in (Kind.WRITE, Kind.READ):
                    self._usual_s = max(now - sent_at, self._usual_s * 0.9)
                    # A line may be far slower than its baud rate says.
                    if self._usual_s < SILENCE_S / 10:
                        self._chunk = min(BLOCK, chunk + chunk // 4)
                return _accepted(reply), chunk
            if reply and now - began > work_s:
                raise NpuError(f"the NPU had not finished after {work_s:g} s")
            if now - self._heard_at > max(SILENCE_S, patience_s) + 2 * on_wire_s:
                raise BoardError(self._describe_silence(now - self._heard_at))
            if now > self.deadline:
                raise OutOfTime
            if self._heard_at < sent_at:
                # A short frame is likelier to get through a noisy line.
                self.resent += 1
                misses += now - sent_at >= wait_s
                if kind in (Kind.WRITE, Kind.READ):
                    self._chunk = max(_LEAST_CHUNK, chunk // 2)

    def _listen(self, kind: Kind, reply_bytes: int, until: float) -> Reply | None:
        """Returns early with the reply, or once it is clear that none will come."""
        working, is_damaged = None, False
        while time.monotonic() < min(until, self.deadline + _POLL_S):
            # A read ends only when it has all that it asks for, or at the end of a poll.
            due = frames.REPLY_OVERHEAD + reply_bytes + 1 - self._decoder.pending
            data = self._port.read(max(1, due, self._port.in_waiting))
            for reply in list(self._decoder.feed(data)):
                if reply is None or reply.outcome == Outcome.DAMAGED:
                    is_damaged = True
                elif reply[:3] == (kind, self._session, self._sequence):
                    self._heard_at, working = time.monotonic(), reply
                    if reply.outcome != Outcome.WORKING:
                        return reply
                elif reply.session != self._session:
                    # The board is alive, and busy for someone else or with an emulated NPU.
                    self._heard_at = time.monotonic()
            if is_damaged and not (data or working or self._decoder.pending):
                break
        return working

    def _describe_silence(self, seconds: float) -> str:
        said = f"the agent gave no answer in {seconds:.0f} s"
        if text := " ".join(self.printed.decode("ascii", "replace").split())[-_MOST_QUOTED:]:
            return f"{said}, at {self._address.baud:,} baud; the board printed: {printable(text)}"
        return said


@contextmanager
def _line_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BoardError(f"its line broke: {error}") from None


def _accepted(reply: Reply) -> Reply:
    if reply.outcome == Outcome.NOT_HELD:
        raise SessionLost("it restarted, or another worker took it over")
    if reply.outcome == Outcome.STORE_FAILED:
        raise BoardError("it cannot write to its memory for constants")
    expected = (Outcome.OK, Outcome.REFUSED, Outcome.NPU_FAULT)[
        : 3 if reply.kind == Kind.RUN else 1
    ]
    if reply.outcome not in expected:
        raise BoardError(f"it answers {Kind(reply.kind).name} with the outcome {reply.outcome}")
    return reply
