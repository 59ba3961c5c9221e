"""Deleting old runs, and the blobs that nothing refers to."""

import time
from collections import Counter
from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, exists, select

from oprig_service.store.blobs import Blobs
from oprig_service.store.database import Database
from oprig_service.store.tables import idempotency_keys, job_blobs, jobs, now, runs

# A blob is uploaded before the job or result that refers to it.
BLOB_GRACE_S = 24 * 3600
# Short transactions, so that the queue moves on between them.
BATCH = 500


def prune(database: Database, blobs: Blobs, keep_days: float) -> Counter[str]:
    """Delete what finished more than `keep_days` ago, and say how much that was."""
    before = now() - timedelta(days=keep_days)
    gone: Counter[str] = Counter(runs=0, jobs=0, blobs=0)
    while True:
        with database.write() as sql:
            if not _delete_some(sql, before, gone):
                break
    unwanted_since = time.time() - BLOB_GRACE_S
    for path in blobs.unwanted_since(unwanted_since):
        with database.read() as sql:
            used = sql.scalar(select(exists().where(job_blobs.c.digest == path.name)))
        if not used:
            path.unlink(missing_ok=True)
            gone["blobs"] += 1
    return gone


def _delete_some(sql: Connection, before: datetime, gone: Counter[str]) -> bool:
    # A run goes in one piece: half of one would make a baseline that looks whole.
    run_id = sql.scalar(select(runs.c.id).where(runs.c.finished_at < before).limit(1))
    if run_id:
        ids = [run_id]
        gone["jobs"] += sql.execute(delete(jobs).filter_by(run_id=run_id)).rowcount
        gone["runs"] += sql.execute(delete(runs).filter_by(id=run_id)).rowcount
    else:
        single = select(jobs.c.id).where(jobs.c.run_id.is_(None), jobs.c.finished_at < before)
        ids = list(sql.scalars(single.limit(BATCH)))
        gone["jobs"] += sql.execute(delete(jobs).where(jobs.c.id.in_(ids))).rowcount
    sql.execute(delete(idempotency_keys).where(idempotency_keys.c.record_id.in_(ids)))
    return bool(ids)
