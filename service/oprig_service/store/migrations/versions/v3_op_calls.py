"""The support matrix counts each call of an op, where it took only the latest job."""

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey, Integer, Text, func, select

from oprig_service.store.calls import note_call
from oprig_service.store.documents import read_document
from oprig_service.store.tables import jobs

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

    sql, c = op.get_bind(), jobs.c
    # A job's name stands for its call here, so that a million documents need not be read.
    latest = select(func.max(c.serial)).where(c.support.is_not(None))
    latest = latest.group_by(c.name_key, c.op, c.target, c.scheme, c.toolchain)
    one = select(c.serial, c.target, c.scheme, c.toolchain, c.support, c.job, c.result)
    for number in sql.scalars(latest).all():
        row = sql.execute(one.filter_by(serial=number)).one()
        versions = read_document(row.result).get("versions", {})
        note_call(sql, row, read_document(row.job), row.support, versions)
