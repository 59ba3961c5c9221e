"""A job's way from `queued` to `done` or `cancelled`. The jobs table is the queue."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from oprig.records import Outcome
from oprig.result import Result
from oprig_service.store.tables import attempts, jobs, runs

UNFINISHED = jobs.c.state.in_(("queued", "running"))


class Need(NamedTuple):
    """What a job asks of a worker: one of these runners, for this family of targets."""

    family: str
    runners: str


class Held(NamedTuple):
    """An attempt that has not ended."""

    job_id: str
    number: int


def queued_needs(sql: Connection) -> list[Need]:
    query = select(jobs.c.family, jobs.c.runners).filter_by(state="queued").distinct()
    return [Need(*row) for row in sql.execute(query)]


def queued_with(sql: Connection, need: Need) -> list[str]:
    return list(sql.scalars(select(jobs.c.id).filter_by(state="queued", **need._asdict())))


def next_queued(sql: Connection, suits: Callable[[Need], bool]) -> str | None:
    query = select(jobs.c.id, jobs.c.family, jobs.c.runners).filter_by(state="queued")
    with sql.execute(query.order_by(jobs.c.rank, jobs.c.serial)) as rows:
        return next((row.id for row in rows if suits(Need(row.family, row.runners))), None)


def document(sql: Connection, job_id: str) -> dict[str, Any]:
    text = sql.execute(select(jobs.c.job).filter_by(id=job_id)).scalar_one()
    return dict(json.loads(text))


def held(sql: Connection, worker: str | None = None) -> list[Held]:
    query = select(attempts.c.job_id, attempts.c.number).filter_by(outcome=None)
    rows = sql.execute(query.filter_by(worker=worker) if worker else query)
    return [Held(*row) for row in rows]


def count_attempts(sql: Connection, job_id: str, **having: Outcome) -> int:
    query = select(func.count()).select_from(attempts).filter_by(job_id=job_id, **having)
    return sql.execute(query).scalar_one()


def start_attempt(sql: Connection, job_id: str, worker: str) -> Held:
    attempt = Held(job_id, count_attempts(sql, job_id) + 1)
    sql.execute(insert(attempts), {**attempt._asdict(), "worker": worker, "started_at": _now()})
    sql.execute(update(jobs).filter_by(id=job_id).values(state="running"))
    return attempt


def end_attempt(sql: Connection, attempt: Held, outcome: Outcome, message: str | None) -> None:
    ending = {"outcome": outcome, "message": message, "finished_at": _now()}
    sql.execute(update(attempts).filter_by(**attempt._asdict()).values(ending))


def requeue(sql: Connection, job_id: str) -> None:
    sql.execute(update(jobs).filter_by(id=job_id).values(state="queued"))


def finish(sql: Connection, job_id: str, result: Result) -> None:
    ending = {
        "state": "done",
        "verdict": result.verdict,
        "cause": result.cause,
        "result": result.model_dump_json(),
        "finished_at": _now(),
    }
    sql.execute(update(jobs).filter_by(id=job_id).values(ending))


def cancel_job(sql: Connection, job_id: str) -> None:
    _cancel(sql, jobs.c.id == job_id)


def cancel_run(sql: Connection, run_id: str) -> None:
    if _cancel(sql, jobs.c.run_id == run_id):
        sql.execute(update(runs).filter_by(id=run_id).values(cancelled=True))


def _cancel(sql: Connection, which: ColumnElement[bool]) -> int:
    running = select(jobs.c.id).where(which, jobs.c.state == "running")
    sql.execute(
        update(attempts)
        .where(attempts.c.outcome.is_(None), attempts.c.job_id.in_(running))
        .values(outcome="cancelled", finished_at=_now())
    )
    cancelling = update(jobs).where(which, UNFINISHED).values(state="cancelled", finished_at=_now())
    return sql.execute(cancelling).rowcount


def is_finished(sql: Connection, record_id: str) -> bool:
    """Whether a job, or every job of a run, is done or cancelled."""
    column = jobs.c.run_id if record_id.startswith("run-") else jobs.c.id
    return sql.scalar(select(jobs.c.serial).where(column == record_id, UNFINISHED).limit(1)) is None


def _now() -> datetime:
    return datetime.now(UTC)
