"""Starts warm services and peers, and reads clocks and memory, for every part of the benchmark."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from oprig import Client, Result, local_service
from tools.benchmarks.mixed_jobs import mixed_jobs
from tools.lab.processes import until

T = TypeVar("T")

# These have other values than the measured jobs, so that they put nothing of those in a cache.
WARM_UP = mixed_jobs(seed=999)[24:32]


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def command_seconds(*arguments: str, folder: Path) -> float:
    """Gives the median of three runs of `python -m` with these arguments. Each must succeed."""

    def once() -> None:
        command = [sys.executable, "-m", *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=folder)

    return statistics.median(timed(once)[0] for _ in range(3))


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def run_to_pass(client: Client, jobs: Sequence[dict[str, Any]]) -> list[Result]:
    records = client.wait(client.submit_run(jobs)).jobs
    if wrong := [r.name for r in records if not (r.result and r.result.verdict == "pass")]:
        sys.exit(f"these did not pass, so their time means nothing: {wrong}")
    return [record.result for record in records if record.result]


@contextmanager
def warm_oprig(workers: int) -> Iterator[Client]:
    with local_service(workers=workers) as url, Client(url) as client:
        until(lambda: len(client.workers()) == workers)
        run_to_pass(client, [job | {"cache": False} for job in WARM_UP])
        yield client


@contextmanager
def warm_peer(run_job: Callable[[Any], Any], processes: int) -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_job, WARM_UP))
        yield pool
