"""Reads a run's jobs from their columns alone, as reading every document is too slow to poll."""

from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, select

from oprig.protocol.records import fails_build
from oprig.protocol.result import Result
from oprig.rules.need import Need
from oprig_service.store.documents import read_document, read_result
from oprig_service.store.tables import jobs

_JOB = select(jobs.c.job).where(jobs.c.serial == bindparam("serial"))
_RESULT = select(jobs.c.result).where(jobs.c.serial == bindparam("serial"))


class JobRow(NamedTuple):
    """This `ComparableJob` reads its job and its result when they are asked for."""

    sql: Connection
    serial: int
    id: str
    case: tuple[str, str, str]
    toolchain: str
    verdict: str | None
    cause: str | None
    failed: bool
    read: Result | None = None
    """This is its result, where that has been read already."""

    @property
    def job(self) -> dict[str, Any]:
        return read_document(self.sql.execute(_JOB, {"serial": self.serial}).scalar_one())

    @property
    def result(self) -> Result | None:
        if self.read:
            return self.read
        stored = self.sql.scalar(_RESULT, {"serial": self.serial})
        return read_result(stored) if stored else None

    @property
    def troubled(self) -> bool:
        return self.failed or self.verdict == "error"


def rows_of_run(sql: Connection, run_id: str) -> list[JobRow]:
    return job_rows(sql, jobs.c.run_id == run_id)


def job_rows(sql: Connection, *which: ColumnElement[bool]) -> list[JobRow]:
    c = jobs.c
    # Only an xpass needs its job to say whether it fails a build.
    xpass = case((c.verdict == "xpass", c.job))
    query = select(c.serial, c.id, c.name, c.target, c.scheme, c.need, c.verdict, c.cause, xpass)
    rows = sql.execute(query.where(*which).order_by(c.serial))
    found = []
    for serial, job_id, name, target, scheme, need, verdict, cause, job in rows:
        failed = fails_build(verdict, read_document(job) if job else {})
        own = (name, target, scheme), toolchain_in(need), verdict, cause, failed
        found.append(JobRow(sql, serial, job_id, *own))
    return found


def has_strict_xpass(sql: Connection, run_id: str) -> bool:
    query = select(jobs.c.job).filter_by(run_id=run_id, state="done", verdict="xpass")
    with sql.scalars(query) as found:
        return any(fails_build("xpass", read_document(job)) for job in found)


@lru_cache(maxsize=1000)
def toolchain_in(need: str) -> str:
    """The column `toolchain` lies behind the documents, and this one before them."""
    return Need.parse(need).toolchain
