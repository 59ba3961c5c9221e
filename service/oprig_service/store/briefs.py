"""Jobs in short, without their tensors: for lists, grids and histories."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Row, Select, select

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.job.targets import Executed
from oprig.protocol.records import JobRecord, State
from oprig.protocol.result import Cause, Figure, Result, Verdict
from oprig.reports.explanation import worst_output
from oprig.rules.delegation import host_ops
from oprig_service.store.records import Labelled, newest
from oprig_service.store.tables import jobs, key_of, runs

AT_ONCE = 1000

_COLUMNS = [column for column in jobs.c if column is not jobs.c.job]


class Origin(Answer):
    id: str
    name: str | None
    labels: dict[str, str]


class Brief(Answer):
    id: str
    name: str
    target: str
    scheme: str
    state: State
    created_at: datetime
    run: Origin | None
    verdict: Verdict | None = None
    cause: Cause | None = None
    message: str = ""
    executed: Executed | None = None
    compared: bool = False
    """Whether an output was held against a reference."""
    delegates: int | None = None
    host_ops: list[str] = Field(default_factory=list)
    """The ops on the CPU, each once."""
    max_abs_error: Number | None = None
    max_error_steps: Number | None = None
    cycles: Figure | None = None
    versions: dict[str, str] | None = None
    """Only in a history."""


class BriefPage(Answer):
    jobs: list[Brief]
    next_cursor: str | None = None


def brief_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> BriefPage:
    """The newest jobs first."""
    found = _briefs(sql, newest(jobs, having, labelled, cursor).limit(limit + 1), versions=True)
    more = list(found)[limit:]
    return BriefPage(jobs=list(found.values())[:limit], next_cursor=str(more[0]) if more else None)


def earlier(sql: Connection, record: JobRecord, limit: int) -> list[Brief]:
    """The finished jobs of the same case that were sent before this one, the newest first."""
    serial = sql.execute(select(jobs.c.serial).filter_by(id=record.id)).scalar_one()
    case = {"name_key": key_of(record.name), "target": record.target, "scheme": record.scheme}
    return brief_page(sql, case | {"state": "done"}, [], serial - 1, limit).jobs


def briefs_of(sql: Connection, serials: Collection[int]) -> dict[int, Brief]:
    listed = list(serials)
    found: dict[int, Brief] = {}
    for start in range(0, len(listed), AT_ONCE):
        query = select(jobs).where(jobs.c.serial.in_(listed[start : start + AT_ONCE]))
        found |= _briefs(sql, query, versions=False)
    return found


def _briefs(sql: Connection, query: Select[Any], *, versions: bool) -> dict[int, Brief]:
    rows = sql.execute(query.with_only_columns(*_COLUMNS)).all()
    owners = select(runs).where(runs.c.id.in_({row.run_id for row in rows} - {None}))
    origins = {
        run.id: Origin(id=run.id, name=run.name, labels=json.loads(run.labels))
        for run in sql.execute(owners)
    }
    return {row.serial: _brief(row, origins.get(row.run_id), versions=versions) for row in rows}


def _brief(row: Row[Any], run: Origin | None, *, versions: bool) -> Brief:
    fields = ("id", "name", "target", "scheme", "state", "created_at", "verdict", "cause")
    brief = Brief(**{name: getattr(row, name) for name in fields}, run=run)
    if row.result is None:
        return brief
    result = Result.model_validate_json(row.result)
    worst = worst_output(result)
    return brief.model_copy(
        update={
            "message": result.message,
            "executed": result.executed,
            "compared": any(output.passed is not None for output in result.outputs),
            "delegates": result.delegation and result.delegation.count,
            "host_ops": list(host_ops(row.target, result)),
            "max_abs_error": worst and worst.max_abs_error,
            "max_error_steps": worst and worst.max_error_steps,
            "cycles": result.performance and result.performance.cycles,
            "versions": result.versions if versions else None,
        }
    )
