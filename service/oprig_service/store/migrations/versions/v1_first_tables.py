"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, DateTime, ForeignKey, Integer, Text

revision = "1"
down_revision = None

Serial = BigInteger().with_variant(Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("serial", Serial, primary_key=True, autoincrement=False),
        Column("id", Text, nullable=False),
        Column("name", Text),
        Column("name_key", Text),
        Column("labels", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
        Column("cancelled", Boolean, nullable=False),
        Column("tally", Text),
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_name", "runs", ["name_key", "serial"])
    op.create_table(
        "jobs",
        Column("serial", Serial, primary_key=True, autoincrement=False),
        Column("id", Text, nullable=False),
        Column("run_id", Text),
        Column("name", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("op", Text),
        Column("family", Text, nullable=False),
        Column("target", Text, nullable=False),
        Column("scheme", Text, nullable=False),
        Column("need", Text, nullable=False),
        Column("rank", Integer, nullable=False),
        Column("lane", Text, nullable=False),
        Column("turn", BigInteger, nullable=False),
        Column("state", Text, nullable=False),
        Column("verdict", Text),
        Column("cause", Text),
        Column("support", Text),
        Column("created_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
        Column("result", Text),
        Column("job", Text, nullable=False),
    )
    op.create_index("jobs_by_id", "jobs", ["id"], unique=True)
    op.create_index("jobs_in_queue_order", "jobs", ["state", "need", "rank", "turn", "serial"])
    op.create_index("jobs_by_lane", "jobs", ["state", "lane", "rank", "turn"])
    op.create_index("jobs_by_run", "jobs", ["run_id", "serial"])
    op.create_index("jobs_by_run_outcome", "jobs", ["run_id", "state", "verdict"])
    op.create_index("jobs_by_name", "jobs", ["name_key", "serial"])
    op.create_index("jobs_by_op", "jobs", ["op", "target", "scheme", "serial"])
    op.create_index("jobs_by_support", "jobs", ["support", "op", "target", "scheme", "serial"])
    op.create_index("jobs_by_state", "jobs", ["state", "serial"])
    op.create_index("jobs_by_verdict", "jobs", ["verdict", "serial"])
    op.create_index("jobs_by_cause", "jobs", ["cause", "serial"])
    op.create_index("jobs_by_target", "jobs", ["target", "serial"])
    op.create_table(
        "attempts",
        Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("worker", Text, nullable=False),
        Column("started_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
        Column("outcome", Text),
        Column("message", Text),
    )
    op.create_index("attempts_by_outcome", "attempts", ["outcome", "worker"])
    op.create_table(
        "job_labels",
        Column("key", Text, primary_key=True),
        Column("owner", Serial, ForeignKey("jobs.serial", ondelete="CASCADE"), primary_key=True),
    )
    op.create_index("job_labels_by_owner", "job_labels", ["owner"])
    op.create_table(
        "run_labels",
        Column("key", Text, primary_key=True),
        Column("owner", Serial, ForeignKey("runs.serial", ondelete="CASCADE"), primary_key=True),
    )
    op.create_index("run_labels_by_owner", "run_labels", ["owner"])
    op.create_table(
        "job_blobs",
        Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
        Column("digest", Text, nullable=False),
    )
    op.create_index("job_blobs_by_job", "job_blobs", ["job_id"])
    op.create_index("job_blobs_by_digest", "job_blobs", ["digest"])
    op.create_table(
        "idempotency_keys",
        Column("key", Text, primary_key=True),
        Column("request_digest", Text, nullable=False),
        Column("record_id", Text, nullable=False),
    )
    op.create_index("idempotency_keys_by_record", "idempotency_keys", ["record_id"])
    op.create_table(
        "workers",
        Column("id", Text, primary_key=True),
        Column("key", Text, nullable=False),
        Column("local", Boolean, nullable=False),
        Column("last_seen", DateTime, nullable=False),
        Column("offers", Text, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("digest", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("roles", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("revoked_at", DateTime),
    )
