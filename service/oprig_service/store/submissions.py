"""Writing new jobs and runs."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, insert, select

from oprig.errors import Conflict
from oprig.job import Job
from oprig_service.store.tables import idempotency_keys, jobs, labels, runs

RANKS = {"high": 0, "normal": 1, "low": 2}


@dataclass(frozen=True)
class Receipt:
    """An `Idempotency-Key`, and a digest of the request that it came with."""

    key: str
    request_digest: str


@dataclass(frozen=True)
class NewJob:
    """A job as rows. A large run is held as these, which are far smaller than `Job`s."""

    id: str
    columns: dict[str, Any]
    labels: Mapping[str, str]

    @classmethod
    def of(cls, job: Job) -> "NewJob":
        target = job.canonical_target
        columns = {
            "name": job.case_name,
            "target": target.name,
            "scheme": job.scheme,
            "family": target.family,
            "runners": " ".join(job.acceptable_runners),
            "rank": RANKS[job.priority],
            "job": json.dumps(job.to_json(), separators=(",", ":")),
        }
        return cls(_new_id("job"), columns, job.labels)


def _new_id(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


def add_run(sql: Connection, name: str | None, run_labels: Mapping[str, str]) -> str:
    run_id = _new_id("run")
    row = {"id": run_id, "name": name, "created_at": datetime.now(UTC), "cancelled": False}
    sql.execute(insert(runs), row)
    _add_labels(sql, {run_id: run_labels})
    return run_id


def add_jobs(sql: Connection, new: Sequence[NewJob], run_id: str | None) -> None:
    common = {"run_id": run_id, "state": "queued", "created_at": datetime.now(UTC)}
    sql.execute(insert(jobs), [{"id": job.id, **job.columns, **common} for job in new])
    _add_labels(sql, {job.id: job.labels for job in new})


def _add_labels(sql: Connection, by_owner: Mapping[str, Mapping[str, str]]) -> None:
    rows = [
        {"owner": owner, "name": name, "value": value}
        for owner, own in by_owner.items()
        for name, value in own.items()
    ]
    if rows:
        sql.execute(insert(labels), rows)


def find_receipt(sql: Connection, receipt: Receipt) -> str | None:
    """Give the id of what this request made the first time, if it came before."""
    row = sql.execute(select(idempotency_keys).filter_by(key=receipt.key)).first()
    if row and row.request_digest != receipt.request_digest:
        raise Conflict(f"this Idempotency-Key made {row.record_id}, from a different request")
    return str(row.record_id) if row else None


def add_receipt(sql: Connection, receipt: Receipt, record_id: str) -> None:
    row = {"key": receipt.key, "request_digest": receipt.request_digest, "record_id": record_id}
    sql.execute(insert(idempotency_keys), row)
