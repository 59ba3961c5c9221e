"""Queues parts of a running job's data set for idle workers. Each is kept as a call is."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import Connection, delete, select

from oprig.job.change import TRIAL
from oprig.job.schema import Job
from oprig.protocol.assignment import SharesDone, SharesWanted
from oprig.protocol.result import Result
from oprig.rules.need import Need
from oprig_service.store import job_states, live_workers, submissions
from oprig_service.store.job_states import OpenAttempt
from oprig_service.store.tables import CALL, jobs

# Each share has a copy of its job.
MOST_JOB_BYTES = 2**20
# A share waits behind other jobs, and takes the program that its job has just put in the cache.
AS_A_SHARE = TRIAL | {"priority": "low", "labels": {}, "cache": True, "measure_coverage": False}


def settle(sql: Connection, attempt: OpenAttempt, wanted: SharesWanted) -> tuple[SharesDone, bool]:
    """Brings the queue into line with what is wanted. Also says whether any share is new.

    To ask again gives the same, as a share stays until it is withdrawn.
    """
    if wanted.withdrawn:
        # One that is running is left to end, which spares its worker a new toolchain process.
        gone = jobs.c.id.in_(_ids(attempt, wanted.withdrawn))
        sql.execute(delete(jobs).where(gone, jobs.c.state != "running"))
    starts = _ids(attempt, wanted.stops)
    known = dict(sql.execute(select(jobs.c.id, jobs.c.result).where(jobs.c.id.in_(starts))).all())
    results = {starts[one]: Result.model_validate_json(text) for one, text in known.items() if text}

    fields = job_states.document(sql, attempt.job_id) | AS_A_SHARE | {"runner": wanted.runner}
    if len(json.dumps(fields)) > MOST_JOB_BYTES:
        return SharesDone(helpers=0, results=results), False
    own = Need.parse(sql.scalars(select(jobs.c.need).filter_by(id=attempt.job_id)).one())
    need = own._replace(runners=(wanted.runner,))
    helpers = sum(bool(need.best_runner(offers)) for offers in live_workers.free_offers(sql))

    new = []
    for share_id, start in starts.items():
        if share_id not in known:
            part = {"start": start, "stop": wanted.stops[start], "program": wanted.program}
            job = Job.parse(fields | {"share": part | {"of": _name(attempt)}})
            new.append(replace(submissions.NewJob.of(job), id=share_id))
    submissions.add_jobs(sql, new, None, _name(attempt))
    return SharesDone(helpers=helpers, results=results), bool(new)


def _name(attempt: OpenAttempt) -> str:
    return f"{attempt.job_id}.{attempt.number}"


def _ids(attempt: OpenAttempt, starts: Iterable[int]) -> dict[str, int]:
    return {
        CALL + hashlib.sha256(f"{_name(attempt)} {start}".encode()).hexdigest()[:16]: start
        for start in starts
    }
