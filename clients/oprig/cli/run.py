"""`oprig run` sends suite files and models, and reports their verdicts."""

import argparse
import re
import signal
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from oprig import settings
from oprig.cli import ci, models
from oprig.cli.command import Exit, Subcommand, add_flag
from oprig.cli.connect import add_server, add_workers, connect
from oprig.cli.progress import show_progress
from oprig.cli.report import print_comparison, print_report, print_upgrades
from oprig.cli.text import Terminal
from oprig.client.blocking import Client
from oprig.client.gate import baseline_labels, find_baseline, is_file, run_json, run_labels
from oprig.client.local import usable_cores
from oprig.errors import InvalidRequest, OprigError, SuiteError, Unreachable
from oprig.job.limits import Limits
from oprig.job.run import Run
from oprig.job.schema import Job
from oprig.job.toolchains import check_name
from oprig.protocol.records import RunRecord
from oprig.reports.links import run_link
from oprig.reports.upgrade import on_toolchain
from oprig.rules.changes import has_verdict
from oprig.rules.comparison import compare_runs
from oprig.suites.loading import Suite

# A data set of either size takes longer than another worker does to start.
MANY_SAMPLES, MANY_ELEMENTS = 500, 2**21
SHARING_WORKERS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a suite, a .pt2, a .pte or a .tflite"
    )
    models.add_model_arguments(parser)
    add_server(parser)
    parser.add_argument(
        "--toolchain",
        action="append",
        default=[],
        metavar="NAME",
        help="for every job; give it again to see what changes from the first",
    )
    parser.add_argument("--json", action="store_true", help="print only the run record")
    parser.add_argument("--no-cache", action="store_true", help="compile every job afresh")
    ci.add_ci_arguments(parser)
    add_flag(parser, settings.ARTIFACTS)
    add_workers(parser)


def run(arguments: argparse.Namespace) -> int:
    # A command that is killed must leave neither an empty report, nor an earlier one.
    ci.write_unfinished(arguments, "oprig was stopped before the run had ended")
    ci.check_arguments(arguments)
    # CI stops a step with SIGTERM, which should cancel the run as Ctrl-C does.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            suite = _load(arguments)
            workers = arguments.workers or _workers_for(suite)
            first, tflite = _first_toolchain(suite), all(map(_is_tflite, suite.run.entries()))
            client = stack.enter_context(
                connect(arguments.server, workers=workers, toolchain=first, tflite=tflite)
            )
            base = _find_baseline(client, suite, arguments.baseline)
            if base:
                compared = baseline_labels(base, arguments.allow_growth)
                suite = _labelled(suite, suite.run.labels | compared)
            record = finish(client, suite, quiet=arguments.json)
        except OprigError as error:
            ci.write_unfinished(arguments, str(error))
            raise
        comparison = compare_runs(record, base, arguments.allow_growth / 100) if base else None
        ci.write_reports(arguments, record, comparison)
        if arguments.json:
            print(run_json(record, comparison))
        else:
            print_report(record, Terminal(), arguments.server)
            if comparison:
                print_comparison(comparison, Terminal())
            print_upgrades(record, Terminal())
            # A private service ends with this command, and a baseline from a file may be on none.
            if arguments.server:
                base_id = base.id if base and not is_file(arguments.baseline) else None
                Terminal().line(run_link(arguments.server, record.id, base_id))
        if arguments.artifacts:
            _save_artifacts(client, record, arguments.artifacts)
    if comparison and arguments.regressions_only:
        return ci.regression_exit_code(comparison)
    return exit_code(record)


def _load(arguments: argparse.Namespace) -> Suite:
    suite = models.load_files(arguments)
    suite = _labelled(suite, run_labels(suite.run.labels, arguments.label, "--label"))
    forced: dict[str, object] = {"cache": False} if arguments.no_cache else {}
    if names := _toolchains(arguments.toolchain):
        forced["toolchain"] = names
    for name, value in models.set_fields(arguments):
        if name in forced and forced[name] not in (value, [value]):
            raise models.given_twice(name)
    jobs = [entry | forced for entry in suite.run.jobs]
    return replace(suite, run=suite.run.model_copy(update={"jobs": jobs}))


def _toolchains(given: list[str]) -> list[str]:
    try:
        return list(dict.fromkeys(map(check_name, given)))
    except ValueError as error:
        raise InvalidRequest.at(("--toolchain",), str(error)) from None


def _first_toolchain(suite: Suite) -> str | None:
    named = suite.run.entries()[0].get("toolchain")
    first = named[0] if isinstance(named, list) else named
    return None if first is None else str(first)


def _workers_for(suite: Suite) -> int:
    """Each job can keep a worker busy, and a large data set several."""
    if suite.run.size >= usable_cores():
        return usable_cores()
    jobs = (job for _, job in suite.run.expand(Limits.from_environment()))
    return min(usable_cores(), sum(SHARING_WORKERS if _is_large(job) else 1 for job in jobs))


def _is_large(job: Job) -> bool:
    if not job.samples or job.is_ordered:
        return False
    elements = sum(tensor.size for tensor in job.samples.inputs)
    return job.samples.count >= MANY_SAMPLES or elements >= MANY_ELEMENTS


def _is_tflite(entry: Mapping[str, Any]) -> bool:
    return isinstance(program := entry.get("program"), dict) and program.get("format") == "tflite"


def _labelled(suite: Suite, labels: dict[str, str]) -> Suite:
    return replace(suite, run=Run.parse(suite.run.to_json() | {"labels": labels}))


def _find_baseline(client: Client, suite: Suite, reference: str | None) -> RunRecord | None:
    if not reference:
        return None
    run = suite.run
    targets = (job.canonical_target.name for _, job in run.expand(Limits.from_environment()))
    return find_baseline(lambda: client, reference, run.name, run.labels, "--baseline", targets)


def finish(client: Client, suite: Suite, *, quiet: bool) -> RunRecord:
    record = client.submit_run(suite)
    try:
        if quiet:
            return client.wait_run(record)
        with show_progress() as progress:
            return client.wait_run(record, progress=progress)
    except KeyboardInterrupt:
        try:
            return client.abandon_run(record)
        except Unreachable as error:
            raise Unreachable(f"stopped, but {record.id} may still be running: {error}") from None


def _save_artifacts(client: Client, run: RunRecord, folder: Path) -> None:
    for number, job in enumerate(run.jobs, 1):
        if job.result and job.result.artifacts:
            name = re.sub(
                r"[^\w.+-]+", "_", f"{job.name[:50]}-{job.target}-{job.scheme}{on_toolchain(job)}"
            )
            try:
                client.artifacts(job, folder / f"{number}-{name}")
            except OSError as error:
                raise SuiteError(f"cannot save artifacts: {error}") from None


def exit_code(run: RunRecord) -> Exit:
    if any(job.failed for job in run.jobs):
        return Exit.FAILURE
    return Exit.OK if all(map(has_verdict, run.jobs)) else Exit.NO_VERDICT


RUN = Subcommand(add_arguments, run)
