"""Runs, jobs, attempts, labels and idempotency keys."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, DateTime, ForeignKey, Integer, Text

revision = "1"
down_revision = None

Serial = BigInteger().with_variant(Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("serial", Serial, primary_key=True),
        Column("id", Text, nullable=False),
        Column("name", Text),
        Column("created_at", DateTime, nullable=False),
        Column("cancelled", Boolean, nullable=False),
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_table(
        "jobs",
        Column("serial", Serial, primary_key=True),
        Column("id", Text, nullable=False),
        Column("run_id", Text, ForeignKey("runs.id")),
        Column("name", Text, nullable=False),
        Column("target", Text, nullable=False),
        Column("scheme", Text, nullable=False),
        Column("family", Text, nullable=False),
        Column("runners", Text, nullable=False),
        Column("rank", Integer, nullable=False),
        Column("state", Text, nullable=False),
        Column("verdict", Text),
        Column("cause", Text),
        Column("created_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
        Column("result", Text),
        Column("job", Text, nullable=False),
    )
    op.create_index("jobs_by_id", "jobs", ["id"], unique=True)
    op.create_index("jobs_in_queue_order", "jobs", ["state", "rank", "serial"])
    op.create_index("jobs_in_run_order", "jobs", ["run_id", "serial"])
    op.create_index("jobs_by_run_outcome", "jobs", ["run_id", "state", "verdict"])
    op.create_index("jobs_by_case", "jobs", ["name", "target", "scheme"])
    op.create_table(
        "attempts",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("worker", Text, nullable=False),
        Column("started_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
        Column("outcome", Text),
        Column("message", Text),
    )
    op.create_index("attempts_by_outcome", "attempts", ["outcome", "worker"])
    op.create_table(
        "labels",
        Column("serial", Serial, primary_key=True),
        Column("owner", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("value", Text, nullable=False),
    )
    op.create_index("labels_by_owner", "labels", ["owner"])
    op.create_table(
        "idempotency_keys",
        Column("key", Text, primary_key=True),
        Column("request_digest", Text, nullable=False),
        Column("record_id", Text, nullable=False),
    )
