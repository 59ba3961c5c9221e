"""Makes a run of jobs that were sent one by one, as a pytest session's are."""

import json
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, func, select, update

from oprig.errors import Conflict
from oprig.spelling import quote
from oprig_service.store import job_states
from oprig_service.store.job_summaries import AT_ONCE
from oprig_service.store.submissions import Receipt, add_receipt, add_run, find_receipt
from oprig_service.store.tables import jobs, runs


def gather(
    sql: Connection,
    job_ids: Sequence[str],
    name: str | None,
    labels: Mapping[str, str],
    receipt: Receipt | None,
) -> str:
    """The run is finished from its first moment, so nobody takes a part of it for the whole."""
    if receipt and (first := find_receipt(sql, receipt)):
        return first
    run_id, c = add_run(sql, name, labels), jobs.c
    taken: set[str] = set()
    for start in range(0, len(job_ids), AT_ONCE):
        # As an expression, the test for no run cannot lead SQLite to walk every lone job.
        free = (c.run_id + "").is_(None), c.finished_at.is_not(None)
        taking = update(jobs).where(c.id.in_(job_ids[start : start + AT_ONCE]), *free)
        taken.update(sql.scalars(taking.values(run_id=run_id).returning(c.id)))
    if refused := [job_id for job_id in job_ids if job_id not in taken]:
        raise Conflict(f"the job {quote(refused[0])} is unknown, unfinished, or in a run already")
    span = select(func.min(c.created_at), func.max(c.finished_at)).filter_by(run_id=run_id)
    began, ended = sql.execute(span).one()
    tally = json.dumps(job_states.tally(sql, run_id))
    closing = update(runs).filter_by(id=run_id)
    sql.execute(closing.values(created_at=began, finished_at=ended, tally=tally))
    if receipt:
        add_receipt(sql, receipt, run_id)
    return run_id
