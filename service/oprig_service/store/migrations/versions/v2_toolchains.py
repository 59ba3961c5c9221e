"""A job's toolchain. Until now, each worker had only one."""

from alembic import op
from sqlalchemy import Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("jobs", Column("toolchain", Text, nullable=False, server_default="default"))
    op.drop_index("jobs_by_support", "jobs")
    columns = ["support", "op", "target", "scheme", "toolchain", "serial"]
    op.create_index("jobs_by_support", "jobs", columns)
    op.create_index("jobs_by_toolchain", "jobs", ["toolchain", "serial"])
