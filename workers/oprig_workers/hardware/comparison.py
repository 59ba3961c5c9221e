"""`oprig board compare` runs a suite on a board and on the simulator, and reports on the two."""

import argparse
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from oprig import settings
from oprig.cli import models
from oprig.cli.command import Exit, give_boards_to_workers
from oprig.cli.connect import connect
from oprig.cli.doctor import STARTUP_S
from oprig.cli.run import finish
from oprig.cli.text import Terminal
from oprig.client.blocking import Client
from oprig.errors import InvalidRequest, ServiceError, SuiteError
from oprig.job.limits import Limits
from oprig.job.run import Run
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.reports.costs import cycles_of
from oprig.reports.markdown import code_span, table
from oprig.spelling import counted

HEADER = ("Job", "Target", "Outputs", "Measured cycles", "Estimated cycles", "Ratio")
NOT_SILICON = "For {}, the board was emulated, with the simulator as its NPU, and not silicon."
# These notes of a result say what the board is, and why its cycles may differ.
ABOUT_THE_BOARD = ("The board is ", "The cycles are not")


class Row(NamedTuple):
    name: str
    target: str
    agrees: bool | None
    outputs: str
    measured: int | None = None
    estimated: int | None = None

    @property
    def ratio(self) -> float | None:
        return self.measured / self.estimated if self.measured and self.estimated else None

    @property
    def cells(self) -> tuple[str, ...]:
        cycles = (f"{count:,}" if count else "" for count in (self.measured, self.estimated))
        ratio = f"{self.ratio:.2f}" if self.ratio else ""
        return self.name, self.target, self.outputs, *cycles, ratio


def compare(arguments: argparse.Namespace) -> int:
    if bool(arguments.url) == bool(arguments.server) and (
        arguments.url or not settings.BOARD.given
    ):
        raise InvalidRequest.at(("--url",), "name a board, or a --server that has one, not both")
    report: Path = arguments.report
    _write(report, "The comparison did not finish.\n")
    give_boards_to_workers(arguments.url and [arguments.url], arguments)
    with connect(arguments.server, workers=1) as client:
        npus = _npus(client, patience_s=0 if arguments.server else STARTUP_S)
        if not (arguments.target or arguments.board):
            has_model = any(models.is_model(Path(name)) for name in arguments.files)
            arguments.target = npus[:1] if has_model else None
        suite = models.load_files(arguments)
        given = [job for _, job in suite.run.expand(Limits.from_environment())]
        if not (jobs := _for_board(given, npus)):
            raise SuiteError(f"none of the jobs can run on an {' or an '.join(npus)}")
        entries = [entry for at, job in enumerate(jobs) for entry in _pair(at, job)]
        origins = [job.case_name for job in jobs for _ in range(2)]
        paired = replace(suite, run=Run(name="board compare", jobs=entries), origins=origins)
        records = finish(client, paired, quiet=False).jobs
    rows = list(map(_row, jobs, records[::2], records[1::2]))
    results = [record.result for record in records[::2] if record.result]
    summary = list(_summary(rows, results, left_out=len(given) - len(jobs)))
    terminal = Terminal()
    terminal.table(HEADER, (row.cells for row in rows))
    for line in ("", *summary, f"The report is in {report}. It holds no model and no data."):
        terminal.line(line)
    _write(report, _markdown(rows, results, summary))
    if any(row.agrees is False for row in rows):
        return Exit.FAILURE
    has_errors = any(record.verdict in (None, "error") for record in records[::2])
    return Exit.OK if any(row.agrees for row in rows) and not has_errors else Exit.NO_VERDICT


def _write(report: Path, text: str) -> None:
    try:
        report.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidRequest.at(("--report",), f"cannot write it: {error}") from None


def _npus(client: Client, patience_s: float) -> list[str]:
    until = time.monotonic() + patience_s
    while not (workers := client.workers()) and time.monotonic() < until:
        time.sleep(0.2)
    offers = [offer for worker in workers for offer in worker.offers if offer.runner == "board"]
    if npus := {npu for offer in offers if not offer.reason for npu in offer.configurations or ()}:
        return sorted(npus)
    raise ServiceError(
        next((offer.reason for offer in offers if offer.reason), "no worker is live")
    )


def _for_board(jobs: Sequence[Job], npus: Sequence[str]) -> list[Job]:
    """A job for another Ethos-U is moved to the board's, unless something ties it to its own."""
    chosen = {}
    for job in jobs:
        target = job.canonical_target
        is_tied = job.program or job.board or job.options.model_fields_set
        if target.name in npus or (target.npu and not is_tied):
            fields = job.to_json() | {"target": target.name if target.name in npus else npus[0]}
            chosen[json.dumps(fields, sort_keys=True)] = Job.parse(fields)
    return list(chosen.values())


def _pair(index: int, job: Job) -> Iterator[dict[str, Any]]:
    """Budgets and expected failures are left out, as only the bits and the cycles matter here."""
    plain = {"xfail": None, "diagnose": False, "explain": False, "measure_cycles": False}
    fields = job.to_json() | plain | {"expect": {"delegates": "any"}}
    for runner, cross_check in (("board", not job.is_ordered), ("numpy", False)):
        yield fields | {"name": f"{index}/{runner}", "runner": runner, "cross_check": cross_check}


def _row(job: Job, board: JobRecord, simulator: JobRecord) -> Row:
    measured, estimated = cycles_of(board), cycles_of(simulator)
    return Row(
        job.case_name,
        board.target,
        *_outputs(board.result, simulator.result),
        measured=measured.value if measured and measured.source == "measured" else None,
        estimated=estimated.value if estimated else None,
    )


def _outputs(board: Result | None, simulator: Result | None) -> tuple[bool | None, str]:
    if not (board and simulator):
        return None, "not compared: cancelled"
    if board.executed == "kernels":
        return None, "not compared: nothing runs on the NPU"
    faults = [
        next((f for f in one.findings if f.cause == "run"), None) for one in (board, simulator)
    ]
    if faults[0] and not faults[1] and simulator.verdict != "error":
        return False, f"only the board faults: {faults[0].message}"
    if faults[1] and not faults[0] and board.outputs:
        return False, f"only the simulator faults: {faults[1].message}"
    if (check := board.cross_check) and check.agrees is False:
        return False, check.message
    if any(faults) or "error" in (board.verdict, simulator.verdict):
        return None, f"not compared: {board.message if board.cause else simulator.message}"
    if check and check.agrees:
        return True, "the same"
    # Ordered samples have no cross-check, but each job has kept all its outputs.
    ours, theirs = (
        {
            name: digest
            for name, digest in one.artifacts.items()
            if name.startswith("samples_output")
        }
        for one in (board, simulator)
    )
    if ours and theirs:
        return ours == theirs, "the same" if ours == theirs else "board and numpy differ"
    return None, f"not compared: {board.message}"


def _summary(rows: Sequence[Row], results: Sequence[Result], left_out: int) -> Iterator[str]:
    compared = [row.agrees for row in rows if row.agrees is not None]
    yield f"The same bit for bit: {sum(compared)} of {counted(len(compared), 'job')}."
    if len(compared) < len(rows):
        yield f"Not compared: {len(rows) - len(compared)} more."
    if left_out:
        yield f"Left out, as they are for other targets or repeat a job: {left_out}."
    if ratios := [row.ratio for row in rows if row.ratio]:
        yield (
            f"Measured cycles are {statistics.median(ratios):.2f} times the estimate at the median "
            f"of {counted(len(ratios), 'job')}, and {min(ratios):.2f} to {max(ratios):.2f} times."
        )
    if emulated := sum(result.executed == "emulated_firmware" for result in results):
        yield NOT_SILICON.format(counted(emulated, "job"))


def _markdown(rows: Sequence[Row], results: Sequence[Result], summary: Sequence[str]) -> str:
    notes = (note for result in results for note in result.notes)
    about = dict.fromkeys(note for note in notes if note.startswith(ABOUT_THE_BOARD))
    versions = {f"{tool} {number}" for one in results for tool, number in one.versions.items()}
    facts = [*about, *sorted(versions)]
    parts = [
        "## oprig: a board against the simulator",
        " ".join(summary),
        "\n".join(f"- {code_span(fact)}" for fact in facts),
        *table("Jobs", HEADER, (row.cells for row in rows), most=len(rows)),
    ]
    return "\n\n".join(parts) + "\n"
