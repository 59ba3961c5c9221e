"""`oprig shrink`: cut a failing job down to its core."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from oprig.capture.blobs import Blobs
from oprig.cli.command import Command, Exit
from oprig.cli.failing_job import Subject, work_on
from oprig.cli.one_job import add_job_arguments
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.catalogue import BY_FORM, known_by_form
from oprig.diagnosis.shrink import Shrinker
from oprig.diagnosis.specimen import Specimen
from oprig.diagnosis.trials import Failure, examine
from oprig.diagnosis.writing import job_text, listing
from oprig.errors import SuiteError
from oprig.job.schema import Job
from oprig.reports.explanation import describe_fault


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--out", "-o", type=Path, metavar="FILE", help="a .json; else it is printed"
    )


def run(arguments: argparse.Namespace) -> int:
    out: Path | None = arguments.out
    if out and (out.suffix.lower() != ".json" or not out.parent.is_dir()):
        raise SuiteError(f"--out: expected a .json file in a folder that exists, not {out}")

    async def shrink(client: AsyncClient, subject: Subject) -> int:
        labels = {"shrinks": subject.job_id or subject.job.case_name}
        with show_status() as status:
            status("running the job")
            start = await examine(client, subject.job, labels)
            shrinker = Shrinker(client, start, labels)
            shrinker.on_try = lambda s: status(f"{s.tries} tries: {_size(s.best.specimen)}")
            try:
                await shrinker.cut_everything()
            finally:
                # If it was stopped, what it has by now is still a job that fails.
                _write(shrinker.best.specimen, out)
        _print_summary(start, shrinker.best, shrinker.tries)
        return Exit.OK

    return work_on(arguments, shrink)


def _size(specimen: Specimen) -> str:
    steps = len(specimen.steps)
    return f"{steps} step{'s' * (steps != 1)} and {specimen.elements:,} elements"


def _write(specimen: Specimen, out: Path | None) -> None:
    if out is None:
        print(job_text(specimen.to_job()), end="")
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
        out.write_text(job_text(as_files(specimen.to_job(blobs))), "utf-8")
    except OSError as error:
        raise SuiteError(f"cannot write {out}: {error.strerror}") from None


def _print_summary(start: Failure, end: Failure, tries: int) -> None:
    terminal = Terminal(sys.stderr)
    sizes = f"From {_size(start.specimen)} to {_size(end.specimen)}, in {tries} tries:"
    terminal.line((sizes, "bold"))
    for line in listing(Job.parse(end.specimen.to_job(Blobs()))).split("\n"):
        terminal.line(f"  {line}")
    terminal.line((f"fail/{end.symptom.cause}", "bold red"), f"  {end.result.message}")
    if known := known_by_form(end.form, end.symptom, end.result.message, end.result.versions):
        terminal.line(describe_fault(known.met_in(end.specimen.steps, BY_FORM)))
    if end.symptom.noise:
        terminal.line("Rounding could account for this mismatch: it need be no compiler's fault.")


SHRINK = Command(add_arguments, run)
