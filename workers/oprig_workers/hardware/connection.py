"""Locks a board, opens it, and resets one that does not work."""

import hashlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from oprig.rules.verdict import one_line
from oprig_workers.hardware import stored
from oprig_workers.hardware.description import Address
from oprig_workers.hardware.errors import BoardError, OutOfTime, SessionLost
from oprig_workers.hardware.link import LINES, Link
from oprig_workers.hardware.session import Counters, Session, holder_of

BOOT_S = 15.0
"""After a reset, a board has this long to come back on USB and answer."""
COMMAND_S = 60.0
MOST_RESTARTS = 3
_REOPEN_S = 0.25


def lock_for(address: Address) -> BaseFileLock:
    """The kernel frees it however its process ends."""
    return FileLock(_lock_path(address), thread_local=False)


def _lock_path(address: Address) -> Path:
    place = address.url.partition("?")[0] if "://" in address.url else os.path.realpath(address.url)
    name = hashlib.sha256(place.encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir(), f"oprig-board-{os.getuid()}-{name}.lock")


class Connection:
    """Whoever uses this has the board's lock, or works for a supervisor that has."""

    def __init__(self, address: Address, deadline: float, *, waits: bool = True) -> None:
        """`waits` is for a board that a worker of another machine is using."""
        self._address, self._deadline, self._waits = address, deadline, waits
        self._link: Link | None = None
        self._session: Session | None = None
        self._printed = b""
        self._resent = 0
        self.resets = 0

    @property
    def printed(self) -> bytes:
        return self._printed + (self._link.printed if self._link else b"")

    @property
    def resent(self) -> int:
        return self._resent + (self._link.resent if self._link else 0)

    def open(self, *, booting_s: float = 0) -> Session:
        """Begins a new session. A port that is gone has `booting_s` to come back."""
        self._session, until = None, time.monotonic() + booting_s
        while True:
            try:
                link = self._link = self._link or Link(self._address, self._deadline)
                left_s = until - time.monotonic()
                holder = holder_of(_lock_path(self._address))
                self._session = Session(link, holder, left_s, waits=self._waits)
                return self._session
            except BoardError:
                self.close()
                if time.monotonic() >= min(until, self._deadline):
                    raise
            time.sleep(_REOPEN_S)

    def check(self, *, booting_s: float = 0) -> tuple[Session, Counters]:
        """Begins a new session with the stored program."""
        for _ in range(MOST_RESTARTS):
            session = self.open(booting_s=booting_s)
            with suppress(SessionLost):
                return session, stored.check(session)
        raise BoardError(f"it restarted {MOST_RESTARTS} times in a row")

    def revive(self, *, booting_s: float = 0) -> tuple[Session, Counters]:
        """Checks the board, and resets it if it must."""
        try:
            return self.check(booting_s=booting_s)
        except BoardError as error:
            if not self._address.reset:
                raise
            first = error
        try:
            self._reset(self._address.reset)
            return self.check(booting_s=BOOT_S)
        except BoardError as error:
            again = "the same" if str(error) == str(first) else error
            raise BoardError(f"{first}; after a reset, {again}") from None

    def close(self) -> None:
        if self._link:
            if self._session:
                self._session.release()
            self._printed, self._resent = self.printed, self.resent
            self._link.close()
        self._link = self._session = None

    def _reset(self, how: str) -> None:
        self._session = None
        self.close()
        self.resets += 1
        if how in LINES:
            self._link = Link(self._address, self._deadline)
            self._link.pulse(how)
        else:
            self._run(how.replace("{board}", shlex.quote(self._address.url)))

    def _run(self, command: str) -> None:
        left_s = self._deadline - time.monotonic()
        # A pipe would stay open for as long as anything that the command leaves running.
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            ) as process,
        ):
            try:
                status = process.wait(min(COMMAND_S, left_s))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                if left_s < COMMAND_S:
                    raise OutOfTime from None
                raise BoardError(f"its reset command took over {COMMAND_S:g} s") from None
            if status:
                log.seek(0)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise BoardError(one_line(f"its reset command exits with {status}: {said}"))
