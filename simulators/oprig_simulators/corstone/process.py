"""Runs an FVP's process, which may hang, and may be a script around the real thing."""

import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from oprig_simulators.errors import Broken

# How long an FVP may go on after the firmware's last words.
LINGER_S = 2.0
MOST_LOG_BYTES = 16 * 2**20
_POLL_S = 0.1
_CHUNK_BYTES = 2**16
_OVERLAP_BYTES = 256


def run_to_end(
    command: Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str],
    log: Path,
    timeout_s: float,
    last_words: re.Pattern[str],
) -> int | None:
    """Returns the exit status, or None if it had to be stopped. Nothing it started survives."""
    with log.open("wb", buffering=0) as file:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Not a session of its own: whoever kills our session must reach it.
                process_group=0,
            )
        except OSError as error:
            raise Broken(f"the FVP does not start: {error}") from None
        with process:
            try:
                return _follow(process, file, time.monotonic() + timeout_s, last_words)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def _follow(
    process: subprocess.Popen[bytes], log: IO[bytes], deadline: float, last_words: re.Pattern[str]
) -> int | None:
    assert process.stdout is not None
    recent = b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            ended = process.poll() is not None
            if not selector.select(0 if ended else _POLL_S):
                if ended:
                    break
                continue
            if not (chunk := os.read(process.stdout.fileno(), _CHUNK_BYTES)):
                break
            log.write(chunk)
            if log.tell() > MOST_LOG_BYTES:
                raise Broken(f"the FVP printed more than {MOST_LOG_BYTES // 2**20} MiB")
            recent = recent[-_OVERLAP_BYTES:] + chunk
            if last_words.search(recent.decode(errors="replace")):
                deadline = min(deadline, time.monotonic() + LINGER_S)
    with suppress(subprocess.TimeoutExpired):
        process.wait(max(0, deadline - time.monotonic()))
    return process.returncode
