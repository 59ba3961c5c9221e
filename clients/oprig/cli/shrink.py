"""`oprig shrink` cuts a failing job down to the smallest that still fails."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from oprig.capture.blobs import Blobs
from oprig.cli.command import Exit, Subcommand
from oprig.cli.failing_job import FailingJob, work_on
from oprig.cli.one_job import add_job_arguments
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.catalogue import BY_PATTERN, known_by_pattern
from oprig.diagnosis.editable_job import EditableJob
from oprig.diagnosis.shrink import Shrinker
from oprig.diagnosis.trials import Failure, examine
from oprig.diagnosis.writing import job_text, listing
from oprig.errors import SuiteError
from oprig.job.schema import Job
from oprig.reports.explanation import describe_fault
from oprig.spelling import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--out", "-o", type=Path, metavar="FILE", help="a .json; else it is printed"
    )


def run(arguments: argparse.Namespace) -> int:
    out: Path | None = arguments.out
    if out and (out.suffix.lower() != ".json" or not out.parent.is_dir()):
        raise SuiteError(f"--out: expected a .json file in a folder that exists, not {out}")

    async def shrink(client: AsyncClient, subject: FailingJob) -> int:
        labels = {"shrinks": subject.job_id or subject.job.case_name}
        with show_status() as status:
            status("running the job")
            start = await examine(client, subject.job, labels)
            shrinker = Shrinker(client, start, labels)
            shrinker.on_try = lambda s: status(f"{s.tries} tries: {_size(s.best.editable)}")
            try:
                await shrinker.cut_everything()
            finally:
                # If it was stopped, what it has by now is still a job that fails.
                _write(shrinker.best.editable, out)
        _print_summary(start, shrinker.best, shrinker.tries)
        return Exit.OK

    return work_on(arguments, shrink)


def _size(editable: EditableJob) -> str:
    nodes = len(editable.nodes)
    return f"{counted(nodes, 'node')} and {editable.elements:,} elements"


def _write(editable: EditableJob, out: Path | None) -> None:
    if out is None:
        print(job_text(editable.to_job()), end="")
        return
    blobs = Blobs()

    def as_files(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_files, value))
        if isinstance(value, dict) and "blob" in value:
            name = f"{out.stem}-{value['blob'][:8]}.npy"
            array = np.frombuffer(blobs[value["blob"]], value["dtype"]).reshape(value["shape"])
            np.save(out.with_name(name), array)
            return {"file": name} | {k: v for k, v in value.items() if k != "blob"}
        return {k: as_files(v) for k, v in value.items()} if isinstance(value, dict) else value

    try:
        out.write_text(job_text(as_files(editable.to_job(blobs))), "utf-8")
    except OSError as error:
        raise SuiteError(f"cannot write {out}: {error.strerror}") from None


def _print_summary(start: Failure, shrunk: Failure, tries: int) -> None:
    terminal = Terminal(sys.stderr)
    sizes = f"From {_size(start.editable)} to {_size(shrunk.editable)}, in {tries} tries:"
    terminal.line((sizes, "bold"))
    for line in listing(Job.parse(shrunk.editable.to_job(Blobs()))).split("\n"):
        terminal.line(f"  {line}")
    terminal.line((f"fail/{shrunk.symptom.cause}", "bold red"), f"  {shrunk.result.message}")
    if known := known_by_pattern(
        shrunk.pattern, shrunk.symptom, shrunk.result.message, shrunk.result.versions
    ):
        terminal.line(describe_fault(known.met_in(shrunk.editable.nodes, BY_PATTERN)))
    if shrunk.symptom.noise:
        terminal.line("Rounding could account for this mismatch: it need be no compiler's fault.")


SHRINK = Subcommand(add_arguments, run)
