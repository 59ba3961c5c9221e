"""Summarizes jobs without their tensors, for lists, grids and histories."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Row, Select, select

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.job.targets import Executed
from oprig.protocol.findings import Cause
from oprig.protocol.records import State
from oprig.protocol.result import Figure, Verdict
from oprig.reports.numbers import worst_output
from oprig.rules.changes import is_checked
from oprig.rules.delegation import host_ops
from oprig_service.store.documents import labels_in, read_document, read_labels, read_result
from oprig_service.store.job_rows import toolchain_in
from oprig_service.store.searching import Labelled, labelled_jobs
from oprig_service.store.tables import job_labels, jobs, runs

AT_ONCE = 1000

_COLUMNS = [column for column in jobs.c if column.name not in ("job", "toolchain")]


class Origin(Answer):
    id: str
    name: str | None
    labels: dict[str, str]


class JobSummary(Answer):
    id: str
    name: str
    target: str
    scheme: str
    toolchain: str = ""
    state: State
    created_at: datetime
    run: Origin | None
    labels: dict[str, str] = Field(default_factory=dict)
    """Only a list has these, and only for a job that is in no run."""
    verdict: Verdict | None = None
    cause: Cause | None = None
    message: str = ""
    executed: Executed | None = None
    compared: bool = False
    """This is true if an output was compared with a reference."""
    known_fault: str | None = None
    delegates: int | None = None
    host_ops: list[str] = Field(default_factory=list)
    """Each op on the CPU is listed once."""
    max_abs_error: Number | None = None
    max_error_steps: Number | None = None
    cycles: Figure | None = None
    versions: dict[str, str] | None = None
    """Only a list has these."""


class JobSummaryPage(Answer):
    jobs: list[JobSummary]
    next_cursor: str | None = None


def summary_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> JobSummaryPage:
    """Lists the newest jobs first."""
    found = _summaries(sql, labelled_jobs(sql, having, labelled, cursor, limit + 1), whole=True)
    more = list(found)[limit:]
    return JobSummaryPage(
        jobs=list(found.values())[:limit], next_cursor=str(more[0]) if more else None
    )


def summaries_of(
    sql: Connection, serials: Collection[int], *, whole: bool = False
) -> dict[int, JobSummary]:
    """With `whole`, they have their labels and versions too."""
    listed = list(serials)
    found: dict[int, JobSummary] = {}
    for start in range(0, len(listed), AT_ONCE):
        query = select(jobs).where(jobs.c.serial.in_(listed[start : start + AT_ONCE]))
        found |= _summaries(sql, query, whole=whole)
    return found


def _summaries(sql: Connection, query: Select[Any], *, whole: bool) -> dict[int, JobSummary]:
    rows = sql.execute(query.with_only_columns(*_COLUMNS)).all()
    owners = select(runs).where(runs.c.id.in_({row.run_id for row in rows} - {None}))
    origins = {
        run.id: Origin(id=run.id, name=run.name, labels=read_labels(run.labels))
        for run in sql.execute(owners)
    }
    summaries = {row.serial: _summary(row, origins.get(row.run_id), whole=whole) for row in rows}
    # A job that is in a run is listed with that run's labels.
    if lone := [row.serial for row in rows if whole and row.run_id is None]:
        labelled = select(job_labels.c.owner).where(job_labels.c.owner.in_(lone))
        documents = select(jobs.c.serial, jobs.c.job).where(jobs.c.serial.in_(labelled))
        for serial, job in sql.execute(documents):
            summaries[serial].labels = labels_in(read_document(job))
    return summaries


def _summary(row: Row[Any], run: Origin | None, *, whole: bool) -> JobSummary:
    fields = ("id", "name", "target", "scheme", "state", "created_at", "verdict", "cause")
    summary = JobSummary(**{name: getattr(row, name) for name in fields}, run=run)
    summary.toolchain = toolchain_in(row.need)
    if row.result is None:
        return summary
    result = read_result(row.result)
    worst = worst_output(result)
    return summary.model_copy(
        update={
            "message": result.message,
            "executed": result.executed,
            "compared": is_checked(result),
            "known_fault": result.known_fault and result.known_fault.name,
            "delegates": result.delegation and result.delegation.count,
            "host_ops": list(host_ops(row.target, result)),
            "max_abs_error": worst and worst.max_abs_error,
            "max_error_steps": worst and worst.max_error_steps,
            "cycles": result.performance and result.performance.cycles,
            "versions": result.versions if whole else None,
        }
    )
