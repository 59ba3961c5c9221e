"""The support matrix counts each call of an op, where it took only the latest job.

`op_calls` is derived from the stored jobs. `Database` fills it in the transaction that makes it.
"""

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey, Integer, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    serial = BigInteger().with_variant(Integer(), "sqlite")
    kind = ["toolchain", "op", "target", "scheme", "versions", "support"]
    op.create_table(
        "op_calls",
        Column("key", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in kind),
        Column("job", serial, ForeignKey("jobs.serial", ondelete="CASCADE"), nullable=False),
    )
    op.create_index("op_calls_by_kind", "op_calls", [*kind, "job"])
    op.create_index("op_calls_by_job", "op_calls", ["job"])
    op.drop_index("jobs_by_support", "jobs")
