"""`oprig run`: send suite files, and report their verdicts."""

import argparse
import re
import signal
from dataclasses import replace
from pathlib import Path

from oprig.ci.comparison import Comparison, compare_runs
from oprig.cli import ci, models
from oprig.cli.command import Command, Exit, add_setting, whole_number
from oprig.cli.connect import add_server, connect
from oprig.cli.progress import show_progress
from oprig.cli.report import print_comparison, print_report
from oprig.cli.text import Terminal
from oprig.client import Client
from oprig.errors import SuiteError
from oprig.links import run_link
from oprig.local import usable_cores
from oprig.records import RunRecord
from oprig.suite import Suite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a suite, a .pt2 or a .pte")
    models.add_model_arguments(parser)
    add_server(parser)
    parser.add_argument("--json", action="store_true", help="print only the run record")
    parser.add_argument("--no-cache", action="store_true", help="compile every job afresh")
    ci.add_ci_arguments(parser)
    add_setting(parser, "artifacts", "save each job's files here", type=Path, metavar="DIR")
    add_setting(parser, "workers", "for the private service", type=whole_number(1), metavar="N")


def run(arguments: argparse.Namespace) -> int:
    suite = models.load_files(arguments)
    suite = ci.with_labels(suite, arguments.label)
    if arguments.no_cache:
        fresh = [entry | {"cache": False} for entry in suite.run.jobs]
        suite = replace(suite, run=suite.run.model_copy(update={"jobs": fresh}))
    ci.check_arguments(arguments)
    # CI stops a step with SIGTERM, which should cancel the run as Ctrl-C does.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    workers = arguments.workers or min(usable_cores(), suite.run.size)
    with connect(arguments.server, workers=workers) as client:
        base = arguments.baseline and ci.find_baseline(client, arguments.baseline, suite.run.name)
        record = _finish(client, suite, quiet=arguments.json)
        comparison = compare_runs(record, base, arguments.allow_growth / 100) if base else None
        ci.write_reports(arguments, record, comparison)
        if arguments.json:
            shown = record.model_copy(update={"comparison": comparison} if comparison else {})
            print(shown.model_dump_json(indent=2, ensure_ascii=True))
        else:
            print_report(record, Terminal(), arguments.server)
            if comparison:
                print_comparison(comparison, Terminal())
            # A private service ends with this command, and a baseline from a file may be on none.
            if arguments.server:
                stored = base and not arguments.baseline.lower().endswith(".json")
                Terminal().line(run_link(arguments.server, record.id, base.id if stored else None))
        if arguments.artifacts:
            _save_artifacts(client, record, arguments.artifacts)
    if comparison and arguments.regressions_only:
        return regression_exit_code(comparison)
    return exit_code(record)


def _finish(client: Client, suite: Suite, *, quiet: bool) -> RunRecord:
    record = client.submit_run(suite)
    try:
        if quiet:
            return client.wait_run(record)
        with show_progress() as progress:
            return client.wait_run(record, progress=progress)
    except KeyboardInterrupt:
        return client.get_run(client.cancel_run(record))


def _save_artifacts(client: Client, run: RunRecord, folder: Path) -> None:
    for number, job in enumerate(run.jobs, 1):
        if job.result and job.result.artifacts:
            name = re.sub(r"[^\w.+-]+", "_", f"{job.name[:50]}-{job.target}-{job.scheme}")
            try:
                client.artifacts(job, folder / f"{number}-{name}")
            except OSError as error:
                raise SuiteError(f"cannot save artifacts: {error}") from None


def exit_code(run: RunRecord) -> Exit:
    if any(job.failed for job in run.jobs):
        return Exit.FAILURE
    if any(job.result is None or job.result.verdict == "error" for job in run.jobs):
        return Exit.NO_VERDICT
    return Exit.OK


def regression_exit_code(comparison: Comparison) -> Exit:
    if comparison.regressed:
        return Exit.FAILURE
    return Exit.NO_VERDICT if comparison.new_errors else Exit.OK


RUN = Command(add_arguments, run)
