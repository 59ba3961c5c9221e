"""Defines the schema. A change here needs a migration, and a test holds the two together."""

import hashlib
import json
import re
from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)


class UtcTime(TypeDecorator[datetime]):
    """Stores a time in UTC. SQLite would drop the zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class UserText(TypeDecorator[str]):
    """Stores a user's text. PostgreSQL cannot hold a NUL, so that is escaped."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\\", "\\\\").replace("\0", "\\0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        if not value or "\\" not in value:
            return value
        return re.sub(r"\\(.)", lambda escape: escape[1].replace("0", "\0"), value)


def key_of(*words: str) -> str:
    """Stands for text in an index, as PostgreSQL indexes no more than 2,704 bytes."""
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:32]


def now() -> datetime:
    return datetime.now(UTC)


# SQLite keeps rows in the order of their key only where that is a plain INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData()

CALL = "call-"
"""A call waits among the jobs, under an id that starts so. No list shows it."""

runs = Table(
    "runs",
    metadata,
    Column("serial", Serial, primary_key=True, autoincrement=False),
    Column("id", UserText, nullable=False),
    Column("name", UserText),
    Column("name_key", Text),
    Column("labels", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("finished_at", UtcTime),
    Column("cancelled", Boolean, nullable=False),
    # The counts of a finished run, as JSON, so that a list of runs need not count their jobs.
    Column("tally", Text),
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_name", "name_key", "serial"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("serial", Serial, primary_key=True, autoincrement=False),
    Column("id", UserText, nullable=False),
    Column("run_id", UserText),
    Column("name", UserText, nullable=False),
    Column("name_key", Text, nullable=False),
    # For a job that is one op, its name without an overload.
    Column("op", UserText),
    Column("family", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("scheme", UserText, nullable=False),
    # Its place in the queue: see `store.turns`.
    Column("need", Text, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("lane", UserText, nullable=False),
    Column("turn", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("verdict", Text),
    Column("cause", Text),
    # What its result shows about that op: see `support`.
    Column("support", Text),
    Column("created_at", UtcTime, nullable=False),
    Column("finished_at", UtcTime),
    # JSON, and last, so that reading the columns above never walks through it.
    Column("result", Text),
    Column("job", Text, nullable=False),
    # A column that is added comes last all the same. To read many, use an index, or `need`.
    Column("toolchain", Text, nullable=False, server_default="default"),
    Index("jobs_by_id", "id", unique=True),
    Index("jobs_in_queue_order", "state", "need", "rank", "turn", "serial"),
    Index("jobs_by_lane", "state", "lane", "rank", "turn"),
    Index("jobs_by_run", "run_id", "serial"),
    Index("jobs_by_run_outcome", "run_id", "state", "verdict"),
    Index("jobs_by_name", "name_key", "serial"),
    Index("jobs_by_op", "op", "target", "scheme", "serial"),
    Index("jobs_by_toolchain", "toolchain", "serial"),
    Index("jobs_by_state", "state", "serial"),
    Index("jobs_by_verdict", "verdict", "serial"),
    Index("jobs_by_cause", "cause", "serial"),
    Index("jobs_by_target", "target", "serial"),
)

# The last job of each call of an op, for the support matrix: see `store.calls`.
op_calls = Table(
    "op_calls",
    metadata,
    Column("key", Text, primary_key=True),
    Column("toolchain", Text, nullable=False),
    # With its overload.
    Column("op", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("scheme", Text, nullable=False),
    Column("versions", Text, nullable=False),
    Column("support", Text, nullable=False),
    Column("job", Serial, ForeignKey("jobs.serial", ondelete="CASCADE"), nullable=False),
    Index("op_calls_by_kind", "toolchain", "op", "target", "scheme", "versions", "support", "job"),
    Index("op_calls_by_job", "job"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("job_id", UserText, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("worker", UserText, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("finished_at", UtcTime),
    Column("outcome", Text),
    Column("message", UserText),
    Index("attempts_by_outcome", "outcome", "worker"),
)

# These two are for searching. A label's text is in the row that it belongs to.
job_labels = Table(
    "job_labels",
    metadata,
    Column("key", Text, primary_key=True),
    Column("owner", Serial, ForeignKey("jobs.serial", ondelete="CASCADE"), primary_key=True),
    Index("job_labels_by_owner", "owner"),
)

run_labels = Table(
    "run_labels",
    metadata,
    Column("key", Text, primary_key=True),
    Column("owner", Serial, ForeignKey("runs.serial", ondelete="CASCADE"), primary_key=True),
    Index("run_labels_by_owner", "owner"),
)

# The blobs that a job or its result refers to.
job_blobs = Table(
    "job_blobs",
    metadata,
    Column("job_id", UserText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("digest", Text, nullable=False),
    Index("job_blobs_by_job", "job_id"),
    Index("job_blobs_by_digest", "digest"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("key", Text, primary_key=True),
    Column("request_digest", Text, nullable=False),
    Column("record_id", Text, nullable=False),
    Index("idempotency_keys_by_record", "record_id"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", UserText, primary_key=True),
    # A digest of what it proves itself with, so that no other can speak in its name.
    Column("key", Text, nullable=False),
    Column("local", Boolean, nullable=False),
    Column("last_seen", UtcTime, nullable=False),
    Column("offers", Text, nullable=False),
    Column("details", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", UserText, nullable=False),
    Column("roles", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("revoked_at", UtcTime),
)
