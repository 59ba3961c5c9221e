"""A run's jobs from their columns alone. To read every document is too slow to poll."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from oprig.protocol.records import fails_build
from oprig.protocol.result import Result
from oprig_service.store.documents import read_document
from oprig_service.store.tables import jobs

_JOB = select(jobs.c.job).where(jobs.c.serial == bindparam("serial"))
_RESULT = select(jobs.c.result).where(jobs.c.serial == bindparam("serial"))


class StoredJob(NamedTuple):
    """A `Standing` that reads its job and its result when they are asked for."""

    sql: Connection
    serial: int
    id: str
    case: tuple[str, str, str]
    verdict: str | None
    cause: str | None
    failed: bool

    @property
    def job(self) -> dict[str, Any]:
        return read_document(self.sql.execute(_JOB, {"serial": self.serial}).scalar_one())

    @property
    def result(self) -> Result | None:
        stored = self.sql.scalar(_RESULT, {"serial": self.serial})
        return Result.model_validate_json(stored) if stored else None

    @property
    def troubled(self) -> bool:
        return self.failed or self.verdict == "error"


def standings(sql: Connection, run_id: str) -> list[StoredJob]:
    c = jobs.c
    xpasses = select(c.serial, c.job).filter_by(run_id=run_id, state="done", verdict="xpass")
    documents = {serial: read_document(job) for serial, job in sql.execute(xpasses)}
    query = select(c.serial, c.id, c.name, c.target, c.scheme, c.verdict, c.cause)
    rows = sql.execute(query.filter_by(run_id=run_id).order_by(c.serial)).all()
    found = []
    for serial, job_id, name, target, scheme, verdict, cause in rows:
        failed = fails_build(verdict, documents.get(serial, {}))
        found.append(StoredJob(sql, serial, job_id, (name, target, scheme), verdict, cause, failed))
    return found
