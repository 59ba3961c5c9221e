"""Time what the FVP wrapper adds to a run, and the example kernel calls on a warm service."""

import argparse
import io
import os
import shlex
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import psutil

from oprig import Client, load_suite
from oprig.client.local import local_service, usable_cores
from oprig.protocol.records import RunRecord
from oprig.protocol.result import Result
from oprig_simulators.corstone import BOARDS, firmware, installation, uart

EXAMPLES = Path(__file__).parents[2] / "examples"
MOST_WRAPPER_S = 0.1
MOST_KERNELS_S = 10.0
FVP_RUNS = 30
KERNEL_RUNS = 3
IMAGE = {"shape": [1, 3, 224, 224], "uniform": [-1, 1]}
JOB = {"inputs": [IMAGE], "target": "ethos-u55"}


def install_instant_fvp(folder: Path) -> dict[str, str]:
    """An FVP that only hands back a recorded output, so that the time left is the wrapper's."""
    board = BOARDS[0]
    script = folder / board.executable
    script.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exit\n'
        f"cp {shlex.quote(str(folder / 'recorded.bin'))} out-0.bin\n"
        f"echo 'I [executorch:arm_executor_runner.cpp:1 main()] {uart.CLOSING_LINE}'\n"
    )
    script.chmod(0o755)
    build = folder / f"{firmware.STOCK_BUILD}{board.name}"
    build.mkdir()
    (build / firmware.ELF_NAME).touch()
    return {installation.FVP_PATH: str(folder), installation.FIRMWARE_PATH: str(build)}


def passed(run: RunRecord) -> list[Result]:
    """A figure counts only if the work was done."""
    results = [job.result for job in run.jobs if job.result and job.result.verdict == "pass"]
    if len(results) != run.total:
        sys.exit(f"only {len(results)} of {run.total} jobs passed: {run.counts}")
    return results


def time_wrapper(client: Client, folder: Path) -> list[float]:
    """The stage `run`: files, ports, starting the process, reading the log and the outputs."""
    recording = client.wait(client.submit_run([JOB | {"op": "tanh", "runner": "numpy"}]))
    artifacts = passed(recording)[0].artifacts
    output = np.load(io.BytesIO(client.download(artifacts["output0.npy"])))
    (folder / "recorded.bin").write_bytes(output.tobytes())
    job = JOB | {
        "program": {"blob": artifacts["program.pte"]},
        "runner": "fvp",
        "expect": {"outputs": [{"shape": IMAGE["shape"], "blob": client.upload(output.tobytes())}]},
    }
    run = client.wait(client.submit_run([job | {"name": str(n)} for n in range(FVP_RUNS)]))
    return [result.timings["run"] for result in passed(run)]


def cpu_seconds() -> float:
    """Of this process, the service and its workers. Other load on the machine moves it little."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(times.user + times.system for times in (p.cpu_times() for p in processes))


def time_kernels(client: Client) -> tuple[float, float, int]:
    """Wall and CPU seconds from reading the files to holding every result, and how many."""
    start, cpu_start = time.monotonic(), cpu_seconds()
    suite = load_suite(EXAMPLES / "fill.yaml", EXAMPLES / "amax.yaml")
    results = passed(client.wait(client.submit_run(suite)))
    if any(result.cached for result in results):
        sys.exit("a kernel call was answered from a cache")
    return time.monotonic() - start, cpu_seconds() - cpu_start, len(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=usable_cores())
    workers = parser.parse_args().workers
    with (
        TemporaryDirectory() as name,
        mock.patch.dict(os.environ, install_instant_fvp(Path(name))),
        local_service(workers=workers) as url,
        Client(url) as client,
    ):
        wrapper = statistics.median(time_wrapper(client, Path(name)))
        rounds = sorted(time_kernels(client) for _ in range(KERNEL_RUNS))
    kernels, cpu, calls = rounds[KERNEL_RUNS // 2]
    rows = [
        (f"FVP wrapper, a run (median of {FVP_RUNS})", wrapper, MOST_WRAPPER_S),
        (f"{calls} kernel calls (median of {KERNEL_RUNS})", kernels, MOST_KERNELS_S),
    ]
    print(f"Wall time on a warm service; workers: {workers}")
    for what, seconds, most in rows:
        print(f"{what}: {seconds:.3f} s (goal: under {most:g} s){' MISSED' * (seconds >= most)}")
    print(f"The kernel calls took {cpu:.1f} CPU seconds, over all processes.")
    return any(seconds >= most for _, seconds, most in rows)


if __name__ == "__main__":
    sys.exit(main())
