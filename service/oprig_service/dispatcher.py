"""Who runs which job, and what happens when that goes wrong."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import Connection

from oprig.assignment import Assignment, Registration
from oprig.errors import Conflict
from oprig.job import Job
from oprig.limits import Limits
from oprig.records import WorkerRecord
from oprig.result import Result
from oprig.run import Run
from oprig.verdict import Finding, conclude
from oprig_service.roster import Roster, objection
from oprig_service.store import queue, submissions
from oprig_service.store.database import Database
from oprig_service.store.queue import Held, Need
from oprig_service.store.submissions import NewJob, Receipt
from oprig_service.wakeups import Wakeups

MOST_ATTEMPTS = 3


class Dispatcher:
    def __init__(self, database: Database, limits: Limits) -> None:
        self.database = database
        self.limits = limits
        self.roster = Roster()
        self.wakeups = Wakeups()
        with self._change() as sql:
            # Local workers end with the service. That is no fault of a job's, so it is not counted.
            for attempt in queue.held(sql):
                queue.end_attempt(sql, attempt, "interrupted", "the service stopped")
                queue.requeue(sql, attempt.job_id)

    def submit(self, new: Sequence[NewJob], run: Run | None, receipt: Receipt | None) -> str:
        """Queue a run's jobs, or one job, and give the id of the run or the job."""
        with self._change() as sql:
            if receipt and (first := submissions.find_receipt(sql, receipt)):
                return first
            run_id = submissions.add_run(sql, run.name, run.labels) if run else None
            submissions.add_jobs(sql, new, run_id)
            if receipt:
                submissions.add_receipt(sql, receipt, run_id or new[0].id)
            self._refuse_unmet(sql, {Need(j.columns["family"], j.columns["runners"]) for j in new})
        return run_id or new[0].id

    def cancel_job(self, job_id: str) -> None:
        with self._change() as sql:
            queue.cancel_job(sql, job_id)

    def cancel_run(self, run_id: str) -> None:
        with self._change() as sql:
            queue.cancel_run(sql, run_id)

    def is_finished(self, record_id: str) -> bool:
        with self.database.read() as sql:
            return queue.is_finished(sql, record_id)

    def workers(self) -> list[WorkerRecord]:
        with self.database.read() as sql:
            return [
                WorkerRecord(
                    id=worker,
                    job_id=next((attempt.job_id for attempt in queue.held(sql, worker)), None),
                    **dict(registration),
                )
                for worker, registration in self.roster.live().items()
            ]

    def register(self, worker: str, registration: Registration) -> None:
        with self._change() as sql:
            self.roster.add(worker, registration)
            self._refuse_unmet(sql, queue.queued_needs(sql))

    def claim(self, worker: str) -> Assignment | None:
        """Start the next attempt. A worker that asks twice missed the answer, and gets it again."""
        with self.database.write() as sql:
            offers = self.roster.touch(worker).offers
            attempt = next(iter(queue.held(sql, worker)), None)
            if attempt is None:
                job_id = queue.next_queued(sql, lambda need: objection(offers, need) is None)
                if job_id is None:
                    return None
                attempt = queue.start_attempt(sql, job_id, worker)
            job = queue.document(sql, attempt.job_id)
        return Assignment(
            job_id=attempt.job_id, attempt=attempt.number, job=job, limits=self.limits
        )

    def heartbeat(self, worker: str, attempt: Held) -> None:
        with self.database.read() as sql:
            self._check_holds(sql, worker, attempt)

    def report(self, worker: str, attempt: Held, result: Result) -> None:
        with self._change() as sql:
            self._check_holds(sql, worker, attempt)
            _settle(sql, attempt, result)

    def lose(self, worker: str, reason: str) -> None:
        """Strike a worker off, and give what it was running to another."""
        with self._change() as sql:
            self.roster.remove(worker)
            for attempt in queue.held(sql, worker):
                _settle(sql, attempt, _conclude(sql, attempt.job_id, Finding("lab", reason)))

    def _check_holds(self, sql: Connection, worker: str, attempt: Held) -> None:
        if attempt not in queue.held(sql, worker):
            raise Conflict(f"attempt {attempt.number} of {attempt.job_id} is over")
        self.roster.touch(worker)

    def _refuse_unmet(self, sql: Connection, needs: Iterable[Need]) -> None:
        # Local workers are all alike, so what one lacks, none will bring later.
        offers = self.roster.offers()
        for need in needs if offers else ():
            if reason := objection(offers, need):
                for job_id in queue.queued_with(sql, need):
                    queue.finish(sql, job_id, _conclude(sql, job_id, Finding("no_runner", reason)))

    @contextmanager
    def _change(self) -> Iterator[Connection]:
        with self.database.write() as sql:
            yield sql
        self.wakeups.notify()


def _conclude(sql: Connection, job_id: str, finding: Finding) -> Result:
    return conclude(Job.parse(queue.document(sql, job_id)), [finding])


def _settle(sql: Connection, attempt: Held, result: Result) -> None:
    if result.cause != "lab":
        queue.end_attempt(sql, attempt, "reported", None)
    else:
        queue.end_attempt(sql, attempt, "lab", result.message)
        if queue.count_attempts(sql, attempt.job_id, outcome="lab") < MOST_ATTEMPTS:
            queue.requeue(sql, attempt.job_id)
            return
    queue.finish(sql, attempt.job_id, result)
