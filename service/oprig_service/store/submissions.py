"""Writes new jobs and runs."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, func, insert, select

from oprig.errors import Conflict
from oprig.job.schema import Job
from oprig.rules.need import Need
from oprig_service.store.queue_order import RANKS, next_turns
from oprig_service.store.tables import (
    CALL,
    idempotency_keys,
    job_blobs,
    job_labels,
    jobs,
    key_of,
    now,
    run_labels,
    runs,
)


@dataclass(frozen=True)
class Receipt:
    """Holds an `Idempotency-Key`, and a digest of the request that it came with."""

    key: str
    request_digest: str


@dataclass(frozen=True)
class NewJob:
    """Holds a job as rows. A large run is kept as these, which are far smaller than `Job`s."""

    id: str
    columns: dict[str, Any]
    labels: Mapping[str, str]
    blobs: frozenset[str]

    @classmethod
    def of(cls, job: Job) -> "NewJob":
        target, name = job.canonical_target, job.case_name
        columns = {
            "name": name,
            "name_key": key_of(name),
            "op": job.plan.calls["op"].overload.op if job.op and not job.share else None,
            "family": target.family,
            "target": target.name,
            "scheme": job.scheme,
            "toolchain": job.toolchain,
            "need": str(Need.of(job)),
            "rank": RANKS[job.priority],
            "job": json.dumps(job.to_json(), separators=(",", ":")),
        }
        return cls(
            _new_id(CALL if job.is_unlisted else "job-"),
            columns,
            job.labels,
            frozenset(job.blobs.values()),
        )


def _new_id(kind: str) -> str:
    return f"{kind}{secrets.token_hex(8)}"


def add_run(sql: Connection, name: str | None, labels: Mapping[str, str]) -> str:
    run_id, serial = _new_id("run-"), _next_serial(sql, runs)
    named = {"name": name, "name_key": name and key_of(name), "labels": json.dumps(labels)}
    row = {"serial": serial, "id": run_id, "created_at": now(), "cancelled": False}
    sql.execute(insert(runs), row | named)
    _insert(sql, run_labels, _label_rows(serial, labels))
    return run_id


def add_jobs(sql: Connection, new: Sequence[NewJob], run_id: str | None, caller: str) -> None:
    lane = run_id or f"by {caller}"
    common = {"run_id": run_id, "lane": lane, "state": "queued", "created_at": now()}
    numbered = list(enumerate(new, _next_serial(sql, jobs)))
    turns: dict[int, Iterator[int]] = {}
    rows = []
    for serial, job in numbered:
        rank = job.columns["rank"]
        if rank not in turns:
            turns[rank] = next_turns(sql, lane, rank, job.columns["need"])
        place = {"serial": serial, "id": job.id, "turn": next(turns[rank])}
        rows.append(job.columns | common | place)
    _insert(sql, jobs, rows)
    _insert(sql, job_labels, (row for n, job in numbered for row in _label_rows(n, job.labels)))
    _insert(sql, job_blobs, ({"job_id": job.id, "digest": d} for job in new for d in job.blobs))


def _next_serial(sql: Connection, table: Table) -> int:
    return int(sql.scalar(select(func.max(table.c.serial))) or 0) + 1


def _label_rows(owner: int, labels: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    return ({"key": key_of(*label), "owner": owner} for label in labels.items())


def _insert(sql: Connection, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    if listed := list(rows):
        sql.execute(insert(table), listed)


def find_receipt(sql: Connection, receipt: Receipt) -> str | None:
    """Returns the id of what this request made the first time, if it came before."""
    row = sql.execute(select(idempotency_keys).filter_by(key=receipt.key)).first()
    if row and row.request_digest != receipt.request_digest:
        raise Conflict(f"this Idempotency-Key made {row.record_id}, from a different request")
    return str(row.record_id) if row else None


def add_receipt(sql: Connection, receipt: Receipt, record_id: str) -> None:
    row = {"key": receipt.key, "request_digest": receipt.request_digest, "record_id": record_id}
    sql.execute(insert(idempotency_keys), row)
