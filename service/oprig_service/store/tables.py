"""The schema. A change here needs a migration, and a test holds the two together."""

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


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite would drop the zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


# SQLite numbers rows by itself only where the key is a plain INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("name", Text),
    Column("created_at", Moment, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    Index("runs_by_id", "id", unique=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("run_id", Text, ForeignKey("runs.id")),
    Column("name", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("scheme", Text, nullable=False),
    Column("family", Text, nullable=False),
    # The runners that may take it, with a space between them.
    Column("runners", Text, nullable=False),
    # The lowest rank goes first.
    Column("rank", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("verdict", Text),
    Column("cause", Text),
    Column("created_at", Moment, nullable=False),
    Column("finished_at", Moment),
    # JSON, and last, so that reading the columns above never walks through it.
    Column("result", Text),
    Column("job", Text, nullable=False),
    Index("jobs_by_id", "id", unique=True),
    Index("jobs_in_queue_order", "state", "rank", "serial"),
    Index("jobs_in_run_order", "run_id", "serial"),
    Index("jobs_by_run_outcome", "run_id", "state", "verdict"),
    Index("jobs_by_case", "name", "target", "scheme"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("worker", Text, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("finished_at", Moment),
    Column("outcome", Text),
    Column("message", Text),
    Index("attempts_by_outcome", "outcome", "worker"),
)

labels = Table(
    "labels",
    metadata,
    Column("serial", Serial, primary_key=True),
    # The id of a job or of a run.
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("value", Text, nullable=False),
    Index("labels_by_owner", "owner"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("key", Text, primary_key=True),
    Column("request_digest", Text, nullable=False),
    Column("record_id", Text, nullable=False),
)
