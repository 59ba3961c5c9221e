"""Local worker processes, replaced when they die or fall silent."""

import logging
import secrets
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from oprig.exits import describe_exit
from oprig_service.dispatcher import Dispatcher
from oprig_service.roster import LEASE_S

WATCH_S = 0.5
STOP_S = 5

log = logging.getLogger("oprig")


class Pool:
    def __init__(self, dispatcher: Dispatcher, url: str, secret: str, folder: Path) -> None:
        self._dispatcher = dispatcher
        self._url = url
        self._secret = secret
        self._folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def start(self, size: int) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        for _ in range(size):
            self._spawn()
        self._watcher.start()

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        for process in self._processes.values():
            process.terminate()
        for worker in list(self._processes):
            self._reap(worker)

    def _spawn(self) -> None:
        worker = f"local-{secrets.token_hex(4)}"
        folder = self._folder / worker
        folder.mkdir(parents=True)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "oprig_workers", self._url, worker, folder],
            # The pipe carries the secret, out of sight of `ps`. It closes when this process
            # ends, however it ends, and the worker then stops.
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            # Ctrl-C is for the service, which then stops its workers without blaming their jobs.
            start_new_session=True,
        )
        assert process.stdin is not None
        process.stdin.write(f"{self._secret}\n".encode())
        self._processes[worker] = process

    def _reap(self, worker: str) -> None:
        with self._processes.pop(worker) as process:
            try:
                process.wait(STOP_S)
            except subprocess.TimeoutExpired:
                process.kill()
        shutil.rmtree(self._folder / worker, ignore_errors=True)

    def _watch(self) -> None:
        while not self._stopping.wait(WATCH_S):
            try:
                self._replace_lost()
            except Exception:
                # A full disk may pass, and nothing else would ever replace a worker.
                log.exception("could not replace a worker")

    def _replace_lost(self) -> None:
        silent = self._dispatcher.roster.silent()
        for worker, process in list(self._processes.items()):
            if process.poll() is not None:
                reason = f"the worker {describe_exit(process.returncode)}"
            elif worker in silent:
                reason = f"the worker was silent for {LEASE_S:g} s"
                process.kill()
            else:
                continue
            log.warning("%s: %s; starting another", worker, reason)
            self._dispatcher.lose(worker, reason)
            self._spawn()
            self._reap(worker)
