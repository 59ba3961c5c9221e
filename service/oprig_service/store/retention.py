"""Deletes old runs, and the blobs that nothing else refers to. It must work on a full disk."""

import time
from collections import Counter
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, select

from oprig.errors import NoSpace
from oprig_service.store.blobs import BlobStore
from oprig_service.store.database import Database
from oprig_service.store.reserve import Reserve, empty_log, shrink
from oprig_service.store.tables import idempotency_keys, job_blobs, jobs, now, runs

# A blob is uploaded before the job or result that refers to it.
BLOB_GRACE_S = 24 * 3600
# Short transactions, so that the queue moves on between them.
BATCH = 500


def prune(database: Database, blobs: BlobStore, keep_days: float) -> Counter[str]:
    """Deletes what finished more than `keep_days` ago, and says how much that was."""
    before = now() - timedelta(days=keep_days)
    gone: Counter[str] = Counter(runs=0, jobs=0, blobs=0)
    # Files go first, since that takes no room, and makes some for the rest.
    gone["blobs"] = _delete_blobs(database, blobs, before)
    try:
        try:
            _delete_rows(database, before, gone)
        except NoSpace:
            if database.file is None:
                raise
            with Reserve(database.file).spent():
                _delete_rows(database, before, gone, disk_full=True)
    except NoSpace as error:
        advice = "free a few megabytes on its disk, and prune again"
        raise NoSpace(f"deleted {describe(gone)}, but {error}; {advice}") from None
    if database.file:
        Reserve(database.file).keep()
    return gone


def describe(gone: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in gone.items())


def _expired(before: datetime) -> ColumnElement[bool]:
    """A run's jobs last as long as it does."""
    kept = runs.c.finished_at.is_(None) | (runs.c.finished_at >= before)
    finished = jobs.c.finished_at.is_not(None) & (jobs.c.finished_at < before)
    return finished & ~exists().where(runs.c.id == jobs.c.run_id, kept).correlate(jobs)


def _delete_blobs(database: Database, blobs: BlobStore, before: datetime) -> int:
    grace_ended, count = time.time() - BLOB_GRACE_S, 0
    for path, wanted_at in blobs.unwanted_since(max(grace_ended, before.timestamp())):
        users = exists().where(job_blobs.c.digest == path.name, job_blobs.c.job_id == jobs.c.id)
        with database.read() as sql:
            used, needed = sql.execute(select(users, users.where(~_expired(before)))).one()
        if not needed and (used or wanted_at < grace_ended):
            path.unlink(missing_ok=True)
            count += 1
    return count


def _delete_rows(
    database: Database, before: datetime, gone: Counter[str], *, disk_full: bool = False
) -> None:
    # A run's own row goes first: half of a run would make a baseline that looks whole.
    for kind, table, old in (
        ("runs", runs, runs.c.finished_at < before),
        ("jobs", jobs, _expired(before)),
    ):
        batch, after = BATCH, 0
        while True:
            if disk_full:
                empty_log(database)
            some = select(table.c.serial, table.c.id).where(old, table.c.serial > after)
            with database.read() as sql:
                found = sql.execute(some.order_by(table.c.serial).limit(batch)).all()
            if not found:
                break
            try:
                with database.write() as sql:
                    deleted = _delete(sql, table, old & table.c.id.in_([row.id for row in found]))
            except NoSpace:
                if batch == 1 or not disk_full:
                    raise
                batch //= 2
            else:
                gone[kind] += deleted
                after = found[-1].serial
    if database.file:
        shrink(database, database.file)


def _delete(sql: Connection, table: Table, which: ColumnElement[bool]) -> int:
    """Age is asked again, since a job may have been gathered into a new run meanwhile."""
    ids = list(sql.scalars(delete(table).where(which).returning(table.c.id)))
    sql.execute(delete(idempotency_keys).where(idempotency_keys.c.record_id.in_(ids)))
    return len(ids)
