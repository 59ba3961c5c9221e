"""Reads a call's row, and deletes it once its caller has the outputs."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, select

from oprig.errors import NotFound
from oprig.protocol.records import CallRecord
from oprig.protocol.result import Result
from oprig.spelling import quote
from oprig_service.store.database import Database
from oprig_service.store.tables import CALL, attempts, jobs, now

# After this long, a caller that has not fetched its outputs is taken to be gone.
KEPT_FOR = timedelta(minutes=10)

_ARE_CALLS = jobs.c.id.between(f"{CALL}0", f"{CALL}g")
_WORKER = select(attempts.c.worker).where(attempts.c.job_id == jobs.c.id)
_LAST_WORKER = _WORKER.order_by(attempts.c.number.desc()).limit(1).scalar_subquery()
_THIS = jobs.c.id == bindparam("which")
_READ = select(jobs.c.state, jobs.c.result, _LAST_WORKER).where(_THIS, _ARE_CALLS)


def call_record(sql: Connection, call_id: str) -> CallRecord:
    if (row := sql.execute(_READ, {"which": call_id}).first()) is None:
        raise NotFound(f"there is no call {quote(call_id)}")
    state, result, worker = row
    result = result and Result.model_validate_json(result)
    return CallRecord(id=call_id, state=state, worker=worker, result=result)


def forget(database: Database, answered: Sequence[str]) -> None:
    with database.write(durable=False) as sql:
        sql.execute(delete(jobs).where(jobs.c.id.in_(answered) | _abandoned()))


def any_abandoned(sql: Connection) -> bool:
    return bool(sql.scalar(select(exists().where(_abandoned()))))


def _abandoned() -> ColumnElement[bool]:
    return _ARE_CALLS & (jobs.c.finished_at < now() - KEPT_FOR)
