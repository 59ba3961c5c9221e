"""Starts the toolchain's process, and talks to it from outside."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import psutil

MODULE = "oprig_workers.toolchains.child"
# There is a worker for each core, and a sum must not depend on how it was split between threads.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# To find a process's children, all of the machine's have to be read.
FAMILY_EVERY_S = 1.0


class ChildProcess:
    """Messages are JSON, never pickles: the other end runs programs from anyone."""

    def __init__(self, python: str, folder: Path, environment: dict[str, str]) -> None:
        self.log = folder / "start.log"
        self._family: list[psutil.Process] = []
        self._family_due = 0.0
        self._pipe, theirs = Pipe()
        arguments = [str(theirs.fileno()), str(os.getpid()), str(folder)]
        with theirs, self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-P", "-m", MODULE, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=ONE_THREAD | environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def resident_bytes(self) -> int:
        """This includes the tools that it has started."""
        total = 0
        for member in self._members():
            with suppress(psutil.Error):
                total += member.memory_info().rss
        return total

    def stopped(self) -> bool:
        """Says whether a signal has paused it, or a tool that it has started."""
        for member in self._members():
            with suppress(psutil.Error):
                if member.status() == psutil.STATUS_STOPPED:
                    return True
        return False

    def _members(self) -> list[psutil.Process]:
        if time.monotonic() >= self._family_due:
            self._family_due = time.monotonic() + FAMILY_EVERY_S
            with suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                self._family = [process, *process.children(recursive=True)]
        return self._family

    def send(self, message: str) -> None:
        # If the process is gone, `receive` will say so.
        with suppress(ConnectionError):
            self._pipe.send_bytes(message.encode())

    def receive(self, timeout_s: float) -> bytes | None:
        """Returns the next message, or None if none came in time. Raises EOFError at its death."""
        alive = self.alive
        try:
            if self._pipe.poll(timeout_s if alive else 0):
                return self._pipe.recv_bytes()
        except OSError as error:
            raise EOFError from error
        if not alive:
            # A process that it forked still holds the pipe open.
            raise EOFError
        return None

    def exit_status(self) -> int:
        """Says how it ended, once `receive` has said that it did."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        return self.kill()

    def kill(self) -> int:
        """Ends the process and all that it started, in whichever process groups."""
        if not self._pipe.closed:
            self._process.kill()
            for pid in psutil.pids():
                with suppress(OSError):
                    if os.getsid(pid) == self._process.pid:
                        os.kill(pid, signal.SIGKILL)
            self._pipe.close()
        return self._process.wait()
