"""Compares the cycles of a command stream with those that Vela gave when it wrote the stream."""

import statistics
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.job.targets import read_target
from oprig_simulators.ethosu import timing
from oprig_workers.frontends.tflite.model import load
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.speed.system import System, system_of
from oprig_workers.targets.vela_reports import estimates, read_reports
from tools.conformance.report import table

TARGETS = ("u55-128", "u65-256", "u85-256")
NEAR, SHARE = 0.2, 0.9


def job_on(**fields: Any) -> Job:
    """Any file stands for the model, as only the settings are wanted."""
    return Job.parse({"program": {"blob": "0" * 64, "format": "tflite"}, **fields})


def system_for(job: Job) -> System:
    # A board's configuration is written into the working directory.
    with TemporaryDirectory() as folder, chdir(folder):
        return system_of(job, Vela.of(job))


def _job(target: str) -> Job:
    npu = read_target(target).npu
    assert npu is not None
    return job_on(target=target, options={"memory_mode": npu.memory_mode})


def _compiled(model: Path, job: Job, folder: Path) -> Path | None:
    if not folder.exists():
        folder.mkdir(parents=True)
        (given := folder / "model.tflite").write_bytes(model.read_bytes())
        flags = [*Vela.of(job).flags, f"--output-dir={folder}"]
        command = [sys.executable, "-m", "ethosu.vela", str(given), *flags]
        subprocess.run(command, capture_output=True, check=False)
    return built if (built := folder / "model_vela.tflite").exists() else None


def sweep(folder: Path, work: Path) -> int:
    rows, misses, everything, seconds = [], [], [], []
    models = sorted(folder.glob("*.tflite"))
    for target in TARGETS:
        job, ratios = _job(target), []
        regions = system_for(job).regions
        for model in models:
            built = _compiled(model, job, work / f"{model.stem}@{target}")
            if not (built and (streams := TfliteProgram(load(built.read_bytes())).npu_streams)):
                print(f"Vela gives no command stream for {model.name} on the {target}.")
                continue
            start = time.process_time()
            cycles = sum(timing.estimate(one.npu, one.commands, regions).cycles for one in streams)
            seconds.append(time.process_time() - start)
            ratios.append(cycles / estimates(read_reports(built.parent))["cycles"])
            if abs(ratios[-1] - 1) > NEAR:
                misses.append([model.name, target, f"{ratios[-1]:.2f}"])
        if ratios:
            rows.append([target, _near(ratios), f"{statistics.median(ratios):.2f}"])
        everything += ratios
    if not everything:
        return 3
    print(table(["Missed", "NPU", "Ours / Vela's"], misses))
    print(table(["NPU", "Within 20%", "Median of ours / Vela's"], rows))
    middle, most = statistics.median(seconds), max(seconds)
    print(f"{_near(everything)} in all. An estimate takes {middle:.3f} s, and {most:.2f} at most.")
    return int(len(misses) > (1 - SHARE) * len(everything))


def _near(ratios: list[float]) -> str:
    return f"{sum(abs(ratio - 1) <= NEAR for ratio in ratios)} of {len(ratios)}"
