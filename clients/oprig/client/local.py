"""Starts a private service, for callers that name no server."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from oprig.errors import ServiceError
from oprig.settings import FIRST_TOOLCHAIN, WITHOUT_TORCH

STOP_S = 15
LAST_WORDS = 500

_private: dict[str, tuple[subprocess.Popen[str], IO[str]]] = {}
"""This has the process and the log of each private service that is in use, by its URL."""


def end_of_private(url: str) -> str | None:
    """Says how the service at this URL has ended, if it is a private one that has."""
    service, log = _private.get(url, (None, None))
    if service is None or log is None or (status := service.poll()) is None:
        return None
    log.seek(0)
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    said = log.read()[-LAST_WORDS:].strip()
    return f"the private service {how}" + (f", and last said: {said}" if said else "")


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@contextmanager
def local_service(
    *, workers: int | None = None, toolchain: str | None = None, tflite: bool = False
) -> Iterator[str]:
    """Starts a service that lasts as long as the `with` block, and gives its URL.

    Its workers load `toolchain` first, and any other when a job names it. With `tflite`, they
    start sooner, and load torch only when a job needs it.
    It also stops, and removes its data, if this process is killed.
    """
    # -P keeps a user's own `oprig.py` or `torch.py` in the working directory from being imported.
    command = [sys.executable, "-P", "-m", "oprig", "serve", "--private"]
    command += [] if workers is None else [f"--workers={workers}"]
    first = {FIRST_TOOLCHAIN.variable: toolchain, WITHOUT_TORCH: "1" if tflite else None}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {name: value for name, value in first.items() if value},
            # Ctrl-C is the caller's to handle: it may want to cancel and report first.
            start_new_session=True,
        ) as service,
    ):
        assert service.stdin is not None
        assert service.stdout is not None
        try:
            url = re.search(r"http://\S+", service.stdout.readline())
            if not url:
                service.wait(STOP_S)
                log.seek(0)
                reason = log.read().strip().removeprefix("oprig: ")
                raise ServiceError(f"could not start a private service: {reason}")
            _private[url[0]] = service, log
            try:
                yield url[0]
            finally:
                del _private[url[0]]
        finally:
            service.stdin.close()
            try:
                service.wait(STOP_S)
            except subprocess.TimeoutExpired:
                service.kill()
