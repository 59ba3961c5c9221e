"""Starts local worker processes, and replaces them when they die."""

import logging
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from oprig.errors import OprigError
from oprig.hosting.exits import describe_exit
from oprig.hosting.memory import job_limit_mib, usable_mib
from oprig.hosting.secrets import without_secrets
from oprig.protocol.records import Outcome
from oprig_service.settings import Settings

WATCH_S = 0.5
STOP_S = 5

StrikeOff = Callable[[str, Outcome, str], None]
"""This gives a worker's job to another, with an outcome and a reason."""

log = logging.getLogger("oprig")


class WorkerPool:
    def __init__(self, url: str, folder: Path, settings: Settings) -> None:
        size = settings.workers
        memory_limit_mib = settings.memory_limit_mib or job_limit_mib(usable_mib(), size)
        self.secret = secrets.token_hex(16)
        """Its workers give this in place of a token."""
        self._command = [sys.executable, "-P", "-m", "oprig_workers", url, str(memory_limit_mib)]
        self._folder = folder
        self._size = size
        self._changing = threading.Lock()
        self._environment = without_secrets(settings.database, settings.redis)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def replace_dead(self, strike_off: StrikeOff) -> None:
        with self._changing:
            for worker, process in list(self._processes.items()):
                if process.poll() is not None:
                    reason = f"the worker {worker} {describe_exit(process.returncode)}"
                    strike_off(worker, "lab", reason)
                    log.warning("%s; starting another", reason)
                    self._reap(worker)
            self.fill()

    def fill(self) -> None:
        while len(self._processes) < self._size:
            self._spawn()

    def kill(self, worker: str) -> bool:
        """Says whether the worker was one of this pool's."""
        if process := self._processes.get(worker):
            process.kill()
        return process is not None

    def stop(self, strike_off: StrikeOff) -> None:
        with self._changing:
            self._size = 0
            for process in self._processes.values():
                process.terminate()
            for worker in list(self._processes):
                self._reap(worker)
                # If the database is away, the worker's lease will run out.
                with suppress(OprigError):
                    strike_off(worker, "interrupted", "its service stopped")

    def _spawn(self) -> None:
        worker = f"local-{secrets.token_hex(4)}"
        folder = self._folder / worker
        folder.mkdir(parents=True)
        process = subprocess.Popen(
            [*self._command, worker, folder],
            # The pipe carries the secret, out of sight of `ps`. It closes when this process
            # ends, however it ends, and the worker then stops.
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env=self._environment,
            # Ctrl-C is for the service, which then stops its workers without blaming their jobs.
            start_new_session=True,
        )
        self._processes[worker] = process
        assert process.stdin is not None
        process.stdin.write(f"{self.secret}\n".encode())

    def _reap(self, worker: str) -> None:
        with self._processes.pop(worker) as process:
            try:
                process.wait(STOP_S)
            except subprocess.TimeoutExpired:
                process.kill()
        shutil.rmtree(self._folder / worker, ignore_errors=True)
