"""Keeps track of the workers that are live, and of what they offer."""

import functools
import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from oprig.errors import Forbidden, NotFound
from oprig.protocol.assignment import Registration
from oprig.protocol.records import JobProgress, Offer, WorkerRecord
from oprig_service.store.job_states import OpenAttempt, all_held
from oprig_service.store.tables import CALL, attempts, job_blobs, jobs, now, workers

# A lease is renewed no more often than this, to spare the disk.
RENEWAL = timedelta(seconds=2)
PROGRESS = "progress"

_OFFERS = TypeAdapter(tuple[Offer, ...])
_HOLDS = (attempts.c.worker == workers.c.id) & attempts.c.outcome.is_(None)
_ONE = (
    select(*workers.c["key", "last_seen", "offers"], *attempts.c["job_id", "number"])
    .outerjoin_from(workers, attempts, _HOLDS)
    .where(workers.c.id == bindparam("id"))
)
_AT_WORK = (
    select(attempts.c.job_id, attempts.c.number, workers.c.details)
    .join_from(attempts, workers, attempts.c.worker == workers.c.id)
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .where(attempts.c.outcome.is_(None))
)
_RENEW = update(workers).where(workers.c.id == bindparam("worker"))
_KINDS = select(workers.c.offers).distinct()


@dataclass(frozen=True)
class Identity:
    """Identifies the worker that is calling."""

    id: str
    key: str
    local: bool


@dataclass(frozen=True)
class WorkerState:
    offers: tuple[Offer, ...]
    due: bool
    """Its lease is due to be renewed."""
    held: OpenAttempt | None


@functools.lru_cache(maxsize=256)
def _read_offers(text: str) -> tuple[Offer, ...]:
    return _OFFERS.validate_json(text)


def enrol(sql: Connection, who: Identity, registration: Registration) -> None:
    if sql.scalar(select(workers.c.key).filter_by(id=who.id)) not in (None, who.key):
        raise Forbidden(f"another worker is live under the name {who.id}")
    remove(sql, who.id)
    row = {
        "offers": _OFFERS.dump_json(tuple(registration.offers), ensure_ascii=True).decode(),
        "details": registration.model_dump_json(exclude={"offers"}, ensure_ascii=True),
    }
    sql.execute(insert(workers), vars(who) | row | {"last_seen": now()})


def row(sql: Connection, who: Identity) -> WorkerState:
    row = sql.execute(_ONE, {"id": who.id}).first()
    if row is None:
        raise NotFound(f"the worker {who.id} is not registered")
    if row.key != who.key:
        raise Forbidden(f"{who.id} is another worker")
    held = OpenAttempt(row.job_id, row.number, who.id) if row.job_id else None
    return WorkerState(_read_offers(row.offers), now() - row.last_seen > RENEWAL, held)


def works_with(sql: Connection, key: str, digest: str) -> bool:
    """Says whether the worker with this key holds a job that refers to this blob."""
    own = select(workers.c.id).filter_by(key=key)
    held = select(attempts.c.job_id).where(attempts.c.outcome.is_(None), attempts.c.worker.in_(own))
    return (
        digest in sql.scalars(select(job_blobs.c.digest).where(job_blobs.c.job_id.in_(held))).all()
    )


def renew(sql: Connection, worker: str) -> None:
    sql.execute(_RENEW, {"worker": worker, "last_seen": now()})


def note_progress(sql: Connection, attempt: OpenAttempt, progress: JobProgress) -> None:
    """Stores it in the worker's row, where every API process sees it until the worker goes."""
    if details := sql.scalar(select(workers.c.details).filter_by(id=attempt.worker)):
        note = {"job_id": attempt.job_id, "attempt": attempt.number, **dict(progress)}
        details = json.dumps(json.loads(details) | {PROGRESS: note})
        sql.execute(update(workers).filter_by(id=attempt.worker).values(details=details))


def progress_of(sql: Connection, *which: ColumnElement[bool]) -> dict[str, JobProgress]:
    """Returns, by job, the progress of the running jobs that meet the conditions."""
    found = {}
    for job_id, number, details in sql.execute(_AT_WORK.where(*which)):
        note = json.loads(details).get(PROGRESS)
        # It may be left from the worker's last job, or from a release that named no stage.
        if (
            note
            and "stage" in note
            and (note.pop("job_id"), note.pop("attempt")) == (job_id, number)
        ):
            found[job_id] = JobProgress(**note)
    return found


def remove(sql: Connection, worker: str) -> None:
    sql.execute(delete(workers).filter_by(id=worker))


def all_offers(sql: Connection) -> list[Offer]:
    return [offer for text in sql.scalars(_KINDS) for offer in _read_offers(text)]


def free_offers(sql: Connection) -> list[tuple[Offer, ...]]:
    """Returns the offers of each worker that holds no job, or only a call or a share."""
    is_free = attempts.c.job_id.is_(None) | attempts.c.job_id.startswith(CALL)
    query = select(workers.c.offers).outerjoin_from(workers, attempts, _HOLDS).where(is_free)
    return list(map(_read_offers, sql.scalars(query)))


def last_seen(sql: Connection) -> list[tuple[str, bool, datetime]]:
    """Lists each worker's id, whether it is local, and when it last called."""
    rows = sql.execute(select(workers.c.id, workers.c.local, workers.c.last_seen))
    return [(worker, local, seen) for worker, local, seen in rows]


def worker_records(sql: Connection) -> list[WorkerRecord]:
    doing = {attempt.worker: attempt.job_id for attempt in all_held(sql)}
    return [
        WorkerRecord.model_validate(
            {name: value for name, value in json.loads(row.details).items() if name != PROGRESS}
            | {"id": row.id, "offers": _read_offers(row.offers), "job_id": doing.get(row.id)}
        )
        for row in sql.execute(select(workers).order_by(workers.c.id))
    ]
