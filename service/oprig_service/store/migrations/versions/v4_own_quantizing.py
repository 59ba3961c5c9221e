"""The support matrix forgets the jobs that set more of `quantize` than its scheme.

Only `op_calls` changes, which is derived from the stored jobs.
"""

import json
from contextlib import suppress

from alembic import op
from sqlalchemy import column, delete, select, table

revision = "4"
down_revision = "3"


def upgrade() -> None:
    calls = table("op_calls", column("job"))
    jobs = table("jobs", column("serial"), column("job"))
    sql = op.get_bind()
    with_settings = select(jobs.c.serial).where(
        jobs.c.serial.in_(select(calls.c.job)), jobs.c.job.contains('"quantize":{')
    )
    for serial in sql.scalars(with_settings).all():
        text = sql.execute(select(jobs.c.job).filter_by(serial=serial)).scalar_one()
        # A stored job may be damaged.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            if json.loads(text)["quantize"].keys() - {"scheme"}:
                sql.execute(delete(calls).filter_by(job=serial))
