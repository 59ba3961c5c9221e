"""The flags of `oprig run` that are for CI: labels, report files, and a baseline."""

import argparse
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from oprig.ci.comparison import ALLOWED_GROWTH, Comparison, choose_baseline, read_label
from oprig.ci.junit import junit_xml
from oprig.ci.labels import ci_labels
from oprig.ci.markdown import markdown_summary
from oprig.cli.command import add_setting, whole_number
from oprig.client import Client
from oprig.errors import InvalidRequest, NotFound, SuiteError
from oprig.records import RunRecord
from oprig.run import Run
from oprig.spelling import quote
from oprig.suite import Suite


def add_ci_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--label", action="append", default=[], metavar="NAME=VALUE", help="label the run")
    add_setting(parser, "junit", "write JUnit XML", type=Path, metavar="FILE")
    add_setting(parser, "markdown", "write a Markdown summary", type=Path, metavar="FILE")
    meaning = "compare with a run: its id, a label such as branch=main, or a file from --json"
    add_setting(parser, "baseline", meaning, metavar="RUN")
    add("--regressions-only", action="store_true", help="fail only for what is worse than that")
    meaning = "growth in error, cycles or memory that is no regression"
    percent = round(100 * ALLOWED_GROWTH)
    add_setting(parser, "allow_growth", meaning, percent, type=whole_number(0), metavar="PERCENT")


def check_arguments(arguments: argparse.Namespace) -> None:
    """Refuse now what would otherwise go wrong after the whole run."""
    if arguments.regressions_only and not arguments.baseline:
        raise InvalidRequest.at(("--regressions-only",), "this needs --baseline")
    for path in filter(None, (arguments.junit, arguments.markdown)):
        # Emptied too, so that a run that breaks off leaves no earlier report to be read as its own.
        _write(path, b"")


def with_labels(suite: Suite, given: list[str]) -> Suite:
    labels = ci_labels() | suite.run.labels | dict(read_label(text, "--label") for text in given)
    return replace(suite, run=Run.parse(suite.run.to_json() | {"labels": labels}))


def find_baseline(client: Client, reference: str, name: str | None) -> RunRecord:
    try:
        if reference.lower().endswith(".json"):
            return RunRecord.model_validate_json(Path(reference).read_bytes())
        if "=" not in reference:
            return client.get_run(reference)
        found = choose_baseline(client.runs(dict([read_label(reference, "--baseline")])), name)
        if found:
            return client.get_run(found)
        reason = f"no finished run has the label {quote(reference)}"
    except OSError as error:
        reason = f"cannot read {reference}: {error.strerror}"
    except ValidationError:
        reason = f"{reference} is not what `oprig run --json` prints, saved as UTF-8"
    except NotFound as error:
        reason = f"{error}; give a run's id, a label such as branch=main, or a .json file"
    raise InvalidRequest.at(("--baseline",), reason)


def write_reports(
    arguments: argparse.Namespace, run: RunRecord, comparison: Comparison | None
) -> None:
    if arguments.junit:
        _write(arguments.junit, junit_xml(run))
    if arguments.markdown:
        _write(arguments.markdown, markdown_summary(run, comparison).encode())


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise SuiteError(f"cannot write {path}: {error.strerror}") from None
