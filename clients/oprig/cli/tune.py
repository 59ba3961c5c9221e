"""`oprig tune` finds the fastest settings with which a model passes its gates."""

import argparse
import json
import math
import signal
from pathlib import Path

from oprig.capture import Captured
from oprig.cli.command import Exit, Subcommand
from oprig.cli.connect import add_workers, connect
from oprig.cli.one_job import add_job_arguments, find_job
from oprig.cli.progress import show_status
from oprig.cli.text import Terminal
from oprig.client.blocking import Client
from oprig.client.local import usable_cores
from oprig.diagnosis.export_script import export_script, why_no_script
from oprig.errors import SuiteError
from oprig.job.change import Change
from oprig.job.schema import Job
from oprig.reports.links import run_link
from oprig.tuning import report
from oprig.tuning.outcome import Tried
from oprig.tuning.session import MOST_AT_ONCE, TIME_LIMIT_S, check_tunable, tune_job

SETTINGS_FILE, SCRIPT_FILE = "settings.json", "export.py"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    meaning = f"then give the best so far; default {TIME_LIMIT_S:g}"
    parser.add_argument(
        "--time-limit", type=_seconds, default=TIME_LIMIT_S, metavar="SECONDS", help=meaning
    )
    meaning = f"write {SETTINGS_FILE} for --settings, and {SCRIPT_FILE}, which needs no oprig"
    parser.add_argument("--out", "-o", type=Path, metavar="DIR", help=meaning)
    parser.add_argument("--json", action="store_true", help="print only the candidates")
    add_workers(parser)


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("it takes a number of seconds above 0")
    return seconds


def run(arguments: argparse.Namespace) -> int:
    if not isinstance(found := find_job(arguments), str):
        check_tunable(*found)
    if arguments.out:
        _write(arguments.out, {})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workers = arguments.workers or min(usable_cores(), MOST_AT_ONCE)
    tflite = not isinstance(found, str) and found.job.is_tflite
    with (
        connect(arguments.server, workers=workers, tflite=tflite) as client,
        show_status() as status,
    ):
        job, blobs = _stored(client, found) if isinstance(found, str) else found
        tuned = tune_job(client, job, blobs, arguments.time_limit, status)
    terminal, best = Terminal(), tuned.best
    files = _files(best) if best and arguments.out else {}
    if arguments.json:
        print(json.dumps(report.as_json(tuned)))
    else:
        terminal.table(*report.table(tuned))
        for line in ["", *report.plots(tuned), "", *report.summary(tuned)]:
            terminal.line(line)
        for line in _how_to_use(best, arguments.out, files) if best else ():
            terminal.line(line)
        if arguments.server and tuned.run_id:
            terminal.line(run_link(arguments.server, tuned.run_id, None))
    if arguments.out:
        _write(arguments.out, files)
    if best:
        return Exit.OK
    is_judged = any(one.result.verdict == "fail" for one in tuned.candidates)
    return Exit.FAILURE if tuned.is_complete and is_judged else Exit.NO_VERDICT


def _stored(client: Client, job_id: str) -> Captured:
    job = Job.parse(client.get(job_id).job)
    return Captured(job, {digest: client.download(digest) for digest in job.blobs.values()})


def _files(best: Tried) -> dict[str, str]:
    files = {SETTINGS_FILE: json.dumps(best.fields, indent=2) + "\n"}
    recipe, program = best.result.recipe, best.result.program
    if recipe and program and not why_no_script(best.job, best.result.program):
        files[SCRIPT_FILE] = export_script(best.job, recipe, program)
    return files


def _how_to_use(best: Tried, out: Path | None, files: dict[str, str]) -> list[str]:
    if not best.fields:
        lines = ["The job needs no change."]
    else:
        change = Change.of(best.given, "Put this in the job.", best.fields, tried=True)
        lines = [change.summary, *(f"  {line}" for line in change.paste.splitlines())]
    if out is None:
        return [*lines, "With --out DIR, this also writes the settings and an export script."]
    lines.append(f"`oprig run` and `oprig bundle` take them as --settings {out / SETTINGS_FILE}.")
    if SCRIPT_FILE in files:
        return [*lines, f"{out / SCRIPT_FILE} compiles the model in the same way, without oprig."]
    return [
        *lines,
        f"There is no export script, as {why_no_script(best.job, best.result.program)}.",
    ]


def _write(folder: Path, files: dict[str, str]) -> None:
    """What an earlier search has left would pass for this one's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
        for name in {SCRIPT_FILE} - files.keys() if files else ():
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise SuiteError(f"cannot write to {folder}: {error.strerror}") from None


TUNE = Subcommand(add_arguments, run)
