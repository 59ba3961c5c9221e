"""python -m tools.benchmarks.jobs [PART ...]: mixed, resnet, cold, and on request endurance."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from oprig import Client, JobRecord, local_service
from oprig.capture import capture
from tools.benchmarks import models
from tools.benchmarks.jobs import upstream
from tools.benchmarks.mixed_jobs import mixed_jobs
from tools.lab.processes import until

WORKERS = 2
OPRIG = [sys.executable, "-m", "oprig"]
# Other values than the measured jobs have, so that nothing of those is in any cache.
WARM_UP = mixed_jobs(seed=999)[24:32]


@contextmanager
def warm_oprig(workers: int) -> Iterator[Client]:
    with local_service(workers=workers) as url, Client(url) as client:
        until(lambda: len(client.workers()) == workers)
        run(client, [job | {"cache": False} for job in WARM_UP])
        yield client


@contextmanager
def warm_upstream(processes: int) -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(upstream.run_job, WARM_UP))
        yield pool


def run(client: Client, jobs: Sequence[dict[str, Any]]) -> tuple[float, list[JobRecord]]:
    start = time.perf_counter()
    records = client.wait(client.submit_run(jobs)).jobs
    seconds = time.perf_counter() - start
    if wrong := [r.name for r in records if not (r.result and r.result.verdict == "pass")]:
        sys.exit(f"these did not pass, so their time means nothing: {wrong}")
    return seconds, records


def megabytes(client: Client, field: str) -> float:
    """Of the largest worker, with its toolchain. `VmHWM` is the peak, and `VmRSS` the present."""

    def of(process: psutil.Process) -> int:
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    workers = [psutil.Process(worker.pid) for worker in client.workers()]
    return max(sum(map(of, [worker, *worker.children()])) for worker in workers) / 1e6


def mixed(arguments: argparse.Namespace) -> None:
    jobs = mixed_jobs()
    with warm_upstream(WORKERS) as pool:
        times, peaks = zip(*pool.map(upstream.run_job, jobs), strict=True)
    peer = sum(times) / WORKERS
    print(f"upstream: {len(jobs) / peer:.2f} jobs a second, peak {max(peaks) / 1e6:.0f} MB")
    with warm_oprig(WORKERS) as client:
        for label in ("new jobs", "the same again"):
            seconds, records = run(client, jobs)
            stages: Counter[str] = Counter()
            for record in records:
                stages.update(record.result.timings if record.result else {})
            by_stage = ", ".join(f"{s} {1000 * t / len(jobs):.1f}" for s, t in stages.items())
            rate = f"{len(jobs) / seconds:.2f} jobs a second, {peer / seconds:.1f} times upstream"
            print(f"oprig, {label}: {rate}\n  ms a job: {by_stage}")
        print(f"oprig: a worker's peak is {megabytes(client, 'VmHWM'):.0f} MB")


def resnet(arguments: argparse.Namespace) -> None:
    with warm_upstream(1) as pool:
        print(f"ResNet-18 on U55, upstream: {pool.submit(upstream.compile_resnet).result():.1f} s")
    module, image = models.seeded("resnet18", 224)
    with warm_oprig(1) as client:
        start = time.perf_counter()
        job, blobs = capture(module, image, target="ethos-u55")
        for blob in blobs.values():
            client.upload(blob)
        result = client.run(job).result
        seconds = time.perf_counter() - start
    assert result is not None
    print(f"ResNet-18 on U55, oprig: {seconds:.1f} s with capture and upload")
    print(f"  {result.verdict} on {result.executed}; seconds by stage: {result.timings}")


def cold(arguments: argparse.Namespace) -> None:
    def median_seconds(*command: str) -> float:
        def once() -> float:
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True, cwd=arguments.folder)
            return time.perf_counter() - start

        return statistics.median(once() for _ in range(3))

    spec = find_spec("executorch.backends.arm.test.ops.test_cosh")
    assert spec is not None
    case = f"{spec.origin}::test_cosh_tosa_INT[rand]"
    (arguments.folder / "one.json").write_text(json.dumps(mixed_jobs()[1] | {"cache": False}))
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", case]
    print(f"one cold upstream pytest case: {median_seconds(*pytest):.1f} s")
    print(f"one cold oprig run: {median_seconds(*OPRIG, 'run', 'one.json'):.1f} s")
    print(f"oprig --help: {median_seconds(*OPRIG, '--help'):.2f} s")


def endurance(arguments: argparse.Namespace) -> None:
    done = 0
    with warm_oprig(1) as client:
        while done < arguments.jobs:
            done += len(run(client, mixed_jobs(seed=1 + done))[1])
            print(f"after {done} new jobs: {megabytes(client, 'VmRSS'):.0f} MB", flush=True)


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__: part for part in (mixed, resnet, cold, endurance)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["mixed", "resnet", "cold"], metavar="PART")
    parser.add_argument("--jobs", type=int, default=5000, help="for endurance")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        arguments.folder = Path(folder)
        os.environ.update(OPRIG_CACHE_DIR=folder, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        os.environ.pop("OPRIG_SERVER", None)
        for name in arguments.parts:
            PARTS[name](arguments)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
