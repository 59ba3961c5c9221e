"""Reading jobs and runs back as records."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, exists, func, select

from oprig.errors import NotFound
from oprig.records import Attempt, JobPage, JobRecord, RunPage, RunRecord, RunSummary, State
from oprig.result import Result, Verdict
from oprig.spelling import quote
from oprig_service.store.tables import attempts, jobs, labels, runs

# A job can hold megabytes of data, so a page ends early once it is this large.
PAGE_BYTES = 16 * 2**20
LONGEST_PAGE = 1000

Labelled = Sequence[tuple[str, str]]


def job_record(sql: Connection, job_id: str) -> JobRecord:
    found = _job_page(sql, select(jobs).filter_by(id=job_id), 1).jobs
    if not found:
        raise NotFound(f"there is no job {quote(job_id)}")
    return found[0]


def job_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> JobPage:
    """The newest jobs first."""
    return _job_page(sql, _newest(jobs, having, labelled, cursor), limit)


def run_record(sql: Connection, run_id: str, cursor: int | None, limit: int) -> RunRecord:
    """A run, with a page of its jobs in the order in which they were written."""
    row = sql.execute(select(runs).filter_by(id=run_id)).first()
    if row is None:
        raise NotFound(f"there is no run {quote(run_id)}")
    query = select(jobs).filter_by(run_id=run_id).where(jobs.c.serial >= (cursor or 0))
    page = _job_page(sql, query.order_by(jobs.c.serial), limit)
    return RunRecord(**dict(_run_summary(sql, row)), **dict(page))


def whole_run(sql: Connection, run_id: str) -> RunRecord:
    run = run_record(sql, run_id, None, LONGEST_PAGE)
    while run.next_cursor:
        page = run_record(sql, run_id, int(run.next_cursor), LONGEST_PAGE)
        run.jobs += page.jobs
        run.next_cursor = page.next_cursor
    return run


def runs_before(sql: Connection, run_id: str, labelled: Labelled) -> list[RunSummary]:
    serial = sql.execute(select(runs.c.serial).filter_by(id=run_id)).scalar_one()
    return run_page(sql, {}, labelled, serial - 1, 100).runs


def run_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> RunPage:
    """The newest runs first."""
    rows = sql.execute(_newest(runs, having, labelled, cursor).limit(limit + 1)).all()
    return RunPage(
        runs=[_run_summary(sql, row) for row in rows[:limit]],
        next_cursor=str(rows[limit].serial) if rows[limit:] else None,
    )


def run_state(states: Mapping[State, int], *, cancelled: bool) -> State:
    total = sum(states.values())
    if states["queued"] or states["running"]:
        return "queued" if states["queued"] == total else "running"
    return "cancelled" if cancelled or states["cancelled"] == total else "done"


def _newest(
    table: Table, having: Mapping[str, str], labelled: Labelled, cursor: int | None
) -> Select[Any]:
    conditions: list[ColumnElement[bool]] = [
        exists().where(labels.c.owner == table.c.id, labels.c.name == name, labels.c.value == value)
        for name, value in labelled
    ]
    conditions += [] if cursor is None else [table.c.serial <= cursor]
    return select(table).filter_by(**having).where(*conditions).order_by(table.c.serial.desc())


def _job_page(sql: Connection, query: Select[Any], limit: int) -> JobPage:
    rows: list[Row[Any]] = []
    size, next_cursor = 0, None
    with sql.execute(query.limit(limit + 1)) as found:
        for row in found:
            if len(rows) == limit or size > PAGE_BYTES:
                next_cursor = str(row.serial)
                break
            rows.append(row)
            size += len(row.job) + len(row.result or "")
    ids = [row.id for row in rows]
    tried: dict[str, list[Attempt]] = defaultdict(list)
    in_order = select(attempts).where(attempts.c.job_id.in_(ids)).order_by(attempts.c.number)
    for fields in map(dict, sql.execute(in_order).mappings()):
        tried[fields.pop("job_id")].append(Attempt.model_validate(fields))
    return JobPage(jobs=[_job_record(row, tried[row.id]) for row in rows], next_cursor=next_cursor)


def _job_record(row: Row[Any], tried: list[Attempt]) -> JobRecord:
    job = json.loads(row.job)
    return JobRecord(
        id=row.id,
        name=row.name,
        labels=job.get("labels", {}),
        state=row.state,
        target=row.target,
        scheme=row.scheme,
        run_id=row.run_id,
        created_at=row.created_at,
        finished_at=row.finished_at,
        job=job,
        attempts=tried,
        result=row.result and Result.model_validate_json(row.result),
    )


def _run_summary(sql: Connection, row: Row[Any]) -> RunSummary:
    states: Counter[State] = Counter()
    verdicts: Counter[Verdict] = Counter()
    outcomes = select(jobs.c.state, jobs.c.verdict, func.count()).filter_by(run_id=row.id)
    for state, verdict, count in sql.execute(outcomes.group_by(jobs.c.state, jobs.c.verdict)):
        states[state] += count
        verdicts[verdict] += count
    own = select(labels.c.name, labels.c.value).filter_by(owner=row.id).order_by(labels.c.serial)
    return RunSummary(
        id=row.id,
        name=row.name,
        labels={label.name: label.value for label in sql.execute(own)},
        state=run_state(states, cancelled=row.cancelled),
        created_at=row.created_at,
        total=states.total(),
        counts={verdict: verdicts[verdict] for verdict in get_args(Verdict)},
        states={state: states[state] for state in get_args(State)},
    )
