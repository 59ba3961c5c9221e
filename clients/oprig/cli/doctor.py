"""`oprig doctor`: which targets and runners work, and how to mend the rest."""

import argparse
import time

from oprig.cli.command import Command, Exit
from oprig.cli.connect import add_server, connect
from oprig.cli.text import Cell, Terminal
from oprig.records import RunnerStatus

STARTUP_S = 120


def run(arguments: argparse.Namespace) -> int:
    with connect(arguments.server, workers=1) as client:
        # A worker says what it offers only once it has really imported its tools.
        deadline = time.monotonic() + (0 if arguments.server else STARTUP_S)
        while not (workers := client.workers()) and time.monotonic() < deadline:
            time.sleep(0.2)
        targets = client.targets()
    terminal = Terminal()
    terminal.table(
        ("Target", "Runner", "Executes", "Status"),
        (
            (target.name, runner.name, runner.executes, _status(runner))
            for target in targets
            for runner in target.runners
        ),
    )
    if workers:
        terminal.line()
        terminal.line(", ".join(f"{name} {number}" for name, number in workers[0].versions.items()))
    usable = any(runner.available for target in targets for runner in target.runners)
    return Exit.OK if usable else Exit.NO_VERDICT


def _status(runner: RunnerStatus) -> Cell:
    return ("works", "green") if runner.available else (f"no: {runner.reason}", "yellow")


DOCTOR = Command("Say which targets and runners work, and how to mend the rest.", add_server, run)
