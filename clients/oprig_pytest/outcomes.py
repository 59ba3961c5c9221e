"""Turns the verdicts of a test's jobs into pytest's own outcomes."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from oprig import JobRecord

LONGEST_NAME = 1000
NO_VERDICT = "no verdict"

Line = dict[str, str | None]
"""A report says this of one job. It is plain data, as xdist sends reports between processes."""


@dataclass
class _Notes:
    records: list[JobRecord] = field(default_factory=list)
    reported: int = 0
    error: BaseException | None = None


NOTES = pytest.StashKey[_Notes]()


def next_name(item: pytest.Item) -> str:
    """A job is named by its test's id. Jobs after a test's first are numbered."""
    earlier = len(item.stash.get(NOTES, _Notes()).records)
    return (item.nodeid + (f" #{earlier + 1}" if earlier else ""))[-LONGEST_NAME:]


def note_job(item: pytest.Item, record: JobRecord) -> None:
    item.stash.setdefault(NOTES, _Notes()).records.append(record)
    item.user_properties.append(("oprig_job", record.id))
    if record.result:
        item.user_properties.append(("oprig_executed", record.result.executed))
        item.user_properties.append(("oprig_compared", record.result.compared))
    figures = _figures(record)
    item.user_properties += [(f"oprig_{name}", words) for name, words in figures.items() if words]


def note_error(item: pytest.Item, error: Exception) -> None:
    """Makes the test an error, whatever it does with the exception."""
    item.stash.setdefault(NOTES, _Notes()).error = error


def jobs_in(report: object) -> list[Line]:
    return list(getattr(report, "oprig_jobs", ()))


def blame_in(report: object) -> str | None:
    """Returns the id of the job at which a test stopped, or `NO_VERDICT` if it got none."""
    return getattr(report, "oprig_blame", None)


def amend(report: pytest.TestReport, item: pytest.Item, raised: BaseException | None) -> None:
    notes = item.stash.get(NOTES, _Notes())
    error, notes.error = notes.error or _lack_of_verdict(raised), None
    if error:
        _make_error(report, error)
    elif report.when == "call" and report.passed:
        _apply_xfails(report, notes.records)
    # A job that a test sent by other means is not in the run, where a baseline could speak of it.
    stopped_at = getattr(error or raised, "record", None)
    blamed = next((record.id for record in notes.records if record is stopped_at), None)
    if blamed or error:
        vars(report)["oprig_blame"] = blamed or NO_VERDICT
    if fresh := notes.records[notes.reported :]:
        vars(report)["oprig_jobs"] = [_line(record) for record in fresh]
        notes.reported += len(fresh)
    if report.when == "teardown" and NOTES in item.stash:
        del item.stash[NOTES]


def _lack_of_verdict(raised: BaseException | None) -> BaseException | None:
    errors = sys.modules.get("oprig.errors")
    ours = errors is not None and isinstance(raised, errors.OprigError)
    return raised if ours and not isinstance(raised, AssertionError) else None


def _make_error(report: pytest.TestReport, error: BaseException) -> None:
    """No verdict was reached, so this is no failure, and not the one that an xfail mark expects."""
    report.outcome = "failed"
    vars(report).pop("wasxfail", None)
    report.longrepr = f"{type(error).__name__}: {error}"
    # pytest, and its JUnit XML, call a failure an error only outside the test's own body.
    if report.when == "call":
        report.when = "setup"


def _apply_xfails(report: pytest.TestReport, records: list[JobRecord]) -> None:
    """This waits for the end of the test, so that an xfail hides no later failure."""
    for verdict in ("xfail", "xpass"):
        for record in records:
            if record.result and record.result.verdict == verdict and not record.failed:
                from oprig import Xfail

                report.outcome = "skipped" if verdict == "xfail" else "passed"
                report.wasxfail = Xfail.parse(record.job["xfail"]).reason
                return


def _line(record: JobRecord) -> Line:
    from oprig.reports.checks import model_checks
    from oprig.spelling import printable

    result = record.result
    return {
        "id": record.id,
        "target": record.target,
        "toolchain": record.toolchain,
        "verdict": result.verdict if result else record.state,
        "cause": result.cause if result else None,
        "runner": result.runner if result else None,
        "executed": result.executed if result else "nothing",
        "compared": result.compared if result else None,
        "checks": "\n".join(printable(str(line)) for line in model_checks(record)),
        **_figures(record),
    }


def _figures(record: JobRecord) -> Line:
    from oprig.reports.costs import (
        ESTIMATES,
        describe_cycles,
        describe_host_ops,
        describe_latency,
        has_estimates,
    )
    from oprig.reports.numbers import describe_accuracy, describe_samples, describe_weak

    return {
        "accuracy": describe_accuracy(record),
        "samples": describe_samples(record),
        "weak": describe_weak(record),
        "host_ops": describe_host_ops(record),
        "latency": describe_latency(record),
        "cycles": describe_cycles(record),
        "cycles_note": ESTIMATES if has_estimates([record]) else "",
    }
