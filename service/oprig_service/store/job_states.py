"""Moves a job from `queued` to `done` or `cancelled`.

Each function that ends jobs gives the ids of the jobs and runs that it finished. The statements
on every job's path are built once, as building one costs more than running it.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, insert, select, update

from oprig.protocol.records import Outcome
from oprig.protocol.result import Result
from oprig_service.store.calls import note_call
from oprig_service.store.documents import read_document
from oprig_service.store.tables import CALL, attempts, job_blobs, jobs, now, runs
from oprig_service.support import support_shown

UNFINISHED = jobs.c.state.in_(("queued", "running"))

_THIS_JOB = jobs.c.id == bindparam("which")
_DOCUMENT = select(jobs.c.job).where(_THIS_JOB)
_CALL = jobs.c["serial", "family", "target", "scheme", "toolchain", "job"]
_SINGLE_OP = select(*_CALL).where(_THIS_JOB, jobs.c.op.is_not(None))
_CHANGE_JOB = update(jobs).where(_THIS_JOB).returning(jobs.c.run_id)
_TRIES = select(func.count()).where(attempts.c.job_id == bindparam("which")).scalar_subquery()
_START_JOB = update(jobs).where(_THIS_JOB).values(state="running").returning(jobs.c.job, _TRIES)
_ADD_ATTEMPT, _ADD_BLOBS = insert(attempts), insert(job_blobs)
_OPEN = select(attempts.c.job_id, attempts.c.number, attempts.c.worker).filter_by(outcome=None)
_HELD = _OPEN.where(attempts.c.worker == bindparam("worker"))
_OUTCOMES = select(attempts.c.outcome).where(attempts.c.job_id == bindparam("which"))
_END_ATTEMPT = update(attempts).where(
    attempts.c.job_id == bindparam("which"), attempts.c.number == bindparam("attempt")
)
_RUN_GOES_ON = select(exists().where(jobs.c.run_id == bindparam("run"), UNFINISHED))

StateCounts = list[tuple[str, str | None, int]]
"""This many jobs have each state and verdict."""


class OpenAttempt(NamedTuple):
    """Describes an attempt that has not ended."""

    job_id: str
    number: int
    worker: str


def document(sql: Connection, job_id: str) -> dict[str, Any]:
    return read_document(sql.execute(_DOCUMENT, {"which": job_id}).scalar_one())


def blobs_of(sql: Connection, job_id: str) -> list[str]:
    return list(sql.scalars(select(job_blobs.c.digest).filter_by(job_id=job_id)))


def held_by(sql: Connection, worker: str) -> OpenAttempt | None:
    row = sql.execute(_HELD, {"worker": worker}).first()
    return OpenAttempt(*row) if row else None


def all_held(sql: Connection) -> list[OpenAttempt]:
    return [OpenAttempt(*row) for row in sql.execute(_OPEN)]


def outcomes(sql: Connection, job_id: str) -> list[Outcome | None]:
    return list(sql.scalars(_OUTCOMES, {"which": job_id}))


def start_attempt(sql: Connection, job_id: str, worker: str) -> tuple[OpenAttempt, dict[str, Any]]:
    """Also returns the job's document."""
    text, earlier = sql.execute(_START_JOB, {"which": job_id}).one()
    attempt = OpenAttempt(job_id, earlier + 1, worker)
    sql.execute(_ADD_ATTEMPT, {**attempt._asdict(), "started_at": now()})
    return attempt, read_document(text)


def end_attempt(
    sql: Connection, attempt: OpenAttempt, outcome: Outcome, message: str | None
) -> None:
    which = {"which": attempt.job_id, "attempt": attempt.number}
    sql.execute(
        _END_ATTEMPT, which | {"outcome": outcome, "message": message, "finished_at": now()}
    )


def requeue(sql: Connection, job_id: str) -> None:
    sql.scalar(_CHANGE_JOB, {"which": job_id, "state": "queued"})


def finish(sql: Connection, job_id: str, result: Result) -> list[str]:
    # An error shows nothing about an op, and its job may be past reading.
    telling = result.verdict != "error"
    single = sql.execute(_SINGLE_OP, {"which": job_id}).first() if telling else None
    job = read_document(single.job) if single else {}
    support = support_shown(job, single.family, result) if single else None
    if single and support:
        note_call(sql, single, job, support, result.versions)
    ending = {
        "state": "done",
        "verdict": result.verdict,
        "cause": result.cause,
        "support": support,
        "result": result.model_dump_json(ensure_ascii=True),
        "finished_at": now(),
    }
    run_id = sql.scalar(_CHANGE_JOB, {"which": job_id, **ending})
    if digests := set(result.artifacts.values()):
        sql.execute(_ADD_BLOBS, [{"job_id": job_id, "digest": d} for d in digests])
    return [job_id, *_close_run(sql, run_id)]


def cancel_job(sql: Connection, job_id: str) -> list[str]:
    if not _cancel(sql, jobs.c.id == job_id):
        return []
    return [job_id, *_close_run(sql, sql.scalar(select(jobs.c.run_id).filter_by(id=job_id)))]


def cancel_run(sql: Connection, run_id: str) -> list[str]:
    if not (cancelled := _cancel(sql, jobs.c.run_id == run_id)):
        return []
    sql.execute(update(runs).filter_by(id=run_id).values(cancelled=True))
    return cancelled + _close_run(sql, run_id)


def _cancel(sql: Connection, which: ColumnElement[bool]) -> list[str]:
    running = select(jobs.c.id).where(which, jobs.c.state == "running")
    sql.execute(
        update(attempts)
        .where(attempts.c.outcome.is_(None), attempts.c.job_id.in_(running))
        .values(outcome="cancelled", finished_at=now())
    )
    cancelling = update(jobs).where(which, UNFINISHED).values(state="cancelled", finished_at=now())
    return list(sql.scalars(cancelling.returning(jobs.c.id)))


def _close_run(sql: Connection, run_id: str | None) -> list[str]:
    if run_id is None or sql.scalar(_RUN_GOES_ON, {"run": run_id}):
        return []
    ending = {"finished_at": now(), "tally": json.dumps(tally(sql, run_id))}
    sql.execute(update(runs).filter_by(id=run_id).values(ending))
    return [run_id]


def tally(sql: Connection, run_id: str) -> StateCounts:
    query = select(jobs.c.state, jobs.c.verdict, func.count()).filter_by(run_id=run_id)
    rows = sql.execute(query.group_by(jobs.c.state, jobs.c.verdict))
    return [(state, verdict, count) for state, verdict, count in rows]


def unfinished_among(sql: Connection, ids: Collection[str]) -> set[str]:
    """Takes the ids of jobs and of runs."""
    going: set[str] = set()
    for kind, table in ((("job-", CALL), jobs), ("run-", runs)):
        if own := [record_id for record_id in ids if record_id.startswith(kind)]:
            query = select(table.c.id).where(table.c.id.in_(own), table.c.finished_at.is_(None))
            going.update(sql.scalars(query))
    return going
