"""`oprig doctor` says which targets and runners work, and how to fix the rest."""

import argparse
import time
from typing import Any

from oprig.cli.command import Exit, Subcommand
from oprig.cli.connect import add_server, connect
from oprig.cli.progress import show_progress
from oprig.cli.text import Cell, Terminal
from oprig.client.blocking import Client
from oprig.job.known import KNOWN_JOB
from oprig.job.targets import FIRMWARE
from oprig.protocol.records import JobRecord, RunnerStatus, TargetRecord

STARTUP_S = 120
TFLITE = ".tflite"
WITH_MICRO = "A .tflite is held against TFLite Micro."
WITHOUT_MICRO = (
    "TFLite Micro is not installed, so LiteRT's reference kernels stand in for it. "
    "It has wheels only for Linux on x86-64."
)

Trials = dict[tuple[str, str], JobRecord]
"""This has the self-test job's record, by target and runner."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server(parser)
    parser.add_argument("--run", action="store_true", help="put a known job through each runner")


def run(arguments: argparse.Namespace) -> int:
    with connect(arguments.server, workers=1) as client:
        # A worker says what it offers only once it has really imported its tools.
        deadline = time.monotonic() + (0 if arguments.server else STARTUP_S)
        while not (workers := client.workers()) and time.monotonic() < deadline:
            time.sleep(0.2)
        targets = client.targets()
        targets += _for_tflite(targets)
        trials = _try_each(client, targets) if arguments.run else {}
    terminal = Terminal()
    terminal.table(
        ("Target", "Runner", "Executes", "Status"),
        (
            (target.name, r.name, r.executes, _status(r, trials.get((target.name, r.name))))
            for target in targets
            for r in target.runners
        ),
    )
    if workers:
        terminal.line()
        terminal.line(", ".join(f"{name} {number}" for name, number in workers[0].versions.items()))
        if any(runner.available for runner in targets[-1].runners):
            micro = "tflite-micro" in workers[0].versions
            terminal.line(WITH_MICRO if micro else WITHOUT_MICRO)
    usable = any(runner.available for target in targets for runner in target.runners)
    exits = {_exit(record) for record in trials.values()} - {Exit.OK}
    return min(exits, default=Exit.OK if usable else Exit.NO_VERDICT)


def _for_tflite(targets: list[TargetRecord]) -> list[TargetRecord]:
    """TFLite gets a row of its own, as it needs another extra."""
    npu = next(target for target in targets if target.macs)
    runners = [
        one.model_copy(update={"available": not one.no_tflite, "reason": one.no_tflite})
        for one in npu.runners
        if one.name in ("fvp", "numpy") or (one.name != "none" and not one.no_tflite)
    ]
    return [npu.model_copy(update={"name": TFLITE, "runners": runners})]


def _known_job(client: Client, target: str, runner: RunnerStatus) -> dict[str, Any]:
    if target == TFLITE:
        from oprig.cli.known_tflite import known_tflite  # It loads numpy.

        place = {"name": f"doctor/tflite/{runner.name}", "target": "u55", "runner": runner.name}
        return {"program": {"blob": client.upload(known_tflite())}} | place
    return KNOWN_JOB | {
        "name": f"doctor/{target}/{runner.name}",
        "target": target,
        "runner": runner.name,
        "cross_check": target.startswith("ethos-u") and runner.executes in ("silicon", *FIRMWARE),
    }


def _on_own_npu(job: dict[str, Any], npus: list[str]) -> dict[str, Any]:
    """A board takes only jobs for its own NPU, which need not have the default size."""
    own = [npu for npu in npus if "program" in job or npu.startswith(job["target"])]
    return job | {"target": own[0]} if own and job["runner"] == "board" else job


def _try_each(client: Client, targets: list[TargetRecord]) -> Trials:
    offers = (offer for worker in client.workers() for offer in worker.offers)
    npus = [npu for one in offers if one.runner == "board" for npu in one.configurations or ()]
    jobs = {
        (target.name, runner.name): _on_own_npu(_known_job(client, target.name, runner), npus)
        for target in targets
        for runner in target.runners
        if runner.available
    }
    if not jobs:
        return {}
    submitted = client.submit_run({"name": "doctor", "jobs": list(jobs.values())})
    try:
        with show_progress() as progress:
            records = {job.name: job for job in client.wait_run(submitted, progress=progress).jobs}
    except KeyboardInterrupt:
        client.cancel_run(submitted)
        raise
    return {key: records[job["name"]] for key, job in jobs.items()}


def _exit(record: JobRecord) -> Exit:
    result = record.result
    disagrees = result and result.cross_check and result.cross_check.agrees is False
    if record.verdict == "fail" or disagrees:
        return Exit.FAILURE
    # A board that is only there for some NPUs is as absent for the others as one that is not there.
    sound = result and (result.verdict == "pass" or result.cause == "no_runner")
    return Exit.OK if sound else Exit.NO_VERDICT


def _status(runner: RunnerStatus, trial: JobRecord | None) -> Cell:
    if not runner.available:
        return f"no: {runner.reason}", "yellow"
    if trial is None:
        return "works", "green"
    if (result := trial.result) is None:
        return trial.state, "yellow"
    if result.cause == "no_runner":
        return "no: " + result.message.removeprefix(f"no runner `{runner.name}`: "), "yellow"
    words = f"{result.verdict}/{result.cause}: {result.message}" if result.cause else "passes"
    words += f"; {result.cross_check.message}" if result.cross_check else ""
    return words, "green" if _exit(trial) == Exit.OK else "red"


DOCTOR = Subcommand(add_arguments, run)
