"""Decides which worker runs which job, and what happens when that goes wrong."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from oprig.errors import Conflict, NoSpace
from oprig.job.limits import Limits
from oprig.job.run import Run
from oprig.job.schema import Job
from oprig.protocol.assignment import Assignment, Claim, Registration, SharesDone, SharesWanted
from oprig.protocol.findings import Finding
from oprig.protocol.records import JobProgress, Offer, Outcome
from oprig.protocol.result import Result
from oprig.rules.need import Need
from oprig.rules.verdict import conclude, unreadable
from oprig_service.routing import next_for
from oprig_service.store import (
    device_calls,
    job_states,
    live_workers,
    queue_order,
    shares,
    submissions,
)
from oprig_service.store.database import Database
from oprig_service.store.job_states import OpenAttempt
from oprig_service.store.live_workers import Identity, WorkerState
from oprig_service.store.submissions import NewJob, Receipt
from oprig_service.store.tables import CALL, now
from oprig_service.wakeups import QUEUE, Wakeups

MOST_ATTEMPTS = 3
REFUSED_AT_ONCE = 200
# For so long, a worker that joined or left through another API process may go unnoticed.
OFFERS_LAST_S = 0.25

log = logging.getLogger("oprig")


@dataclass
class _Change:
    """Holds a transaction, and what to tell others once it is committed."""

    sql: Connection
    topics: list[str] = field(default_factory=list)
    ended: list[tuple[OpenAttempt, Outcome, str]] = field(default_factory=list)
    started: list[OpenAttempt] = field(default_factory=list)
    results: list[tuple[str, Result]] = field(default_factory=list)

    def finish(self, job_id: str, result: Result) -> None:
        self.topics += job_states.finish(self.sql, job_id, result)
        self.results.append((job_id, result))

    def conclude(self, job_id: str, finding: Finding) -> Result:
        document = job_states.document(self.sql, job_id)
        try:
            return conclude(Job.parse(document), [finding])
        except Exception as error:
            # Whatever is wrong with this job, the jobs behind it must go on.
            return unreadable(error)

    def hand_out(
        self, attempt: OpenAttempt, job: dict[str, Any], limits: Limits, age_s: float
    ) -> Assignment | None:
        """Ends the job if no worker could receive it."""
        if not job:
            self.settle(attempt, unreadable("it is damaged"))
            return None
        try:
            given = Assignment(
                job_id=attempt.job_id, attempt=attempt.number, job=job, limits=limits, age_s=age_s
            )
            Claim.model_validate_json(Claim(assignment=given).model_dump_json())
        except ValueError as error:
            self.settle(attempt, unreadable(error))
            return None
        self.started.append(attempt)
        return given

    def retry(self, attempt: OpenAttempt, outcome: Outcome, message: str) -> None:
        job_states.end_attempt(self.sql, attempt, outcome, message)
        job_states.requeue(self.sql, attempt.job_id)
        self.ended.append((attempt, outcome, message))
        self.topics.append(QUEUE)

    def settle(self, attempt: OpenAttempt, result: Result) -> None:
        if result.cause != "lab":
            job_states.end_attempt(self.sql, attempt, "reported", None)
        elif job_states.outcomes(self.sql, attempt.job_id).count("lab") + 1 < MOST_ATTEMPTS:
            self.retry(attempt, "lab", result.message)
            return
        else:
            job_states.end_attempt(self.sql, attempt, "lab", result.message)
        self.finish(attempt.job_id, result)


class Dispatcher:
    def __init__(self, database: Database, limits: Limits) -> None:
        self.database = database
        self.limits = limits
        self.wakeups = Wakeups()
        self._offers: list[Offer] = []
        self._offers_due = 0.0
        self.on_queue: list[Callable[[], None]] = []
        """These are called when jobs have joined the queue, or the workers have changed."""
        self.on_result: list[Callable[[Result], None]] = []
        self.on_retry: list[Callable[[Outcome], None]] = []
        self.answered_calls: deque[str] = deque()
        """Their callers have the outputs. They are deleted together, so that no call waits."""

    def submit(
        self, new: Sequence[NewJob], run: Run | None, caller: str, receipt: Receipt | None
    ) -> str:
        """Queues a run's jobs, or one job, and returns the id of the run or the job."""
        with self._change(durable=bool(run) or not new[0].id.startswith(CALL)) as change:
            if receipt and (first := submissions.find_receipt(change.sql, receipt)):
                return first
            run_id = submissions.add_run(change.sql, run.name, run.labels) if run else None
            submissions.add_jobs(change.sql, new, run_id, caller)
            record_id = run_id or new[0].id
            if receipt:
                submissions.add_receipt(change.sql, receipt, record_id)
            change.topics.append(QUEUE)
        log.info("%s accepted from %s%s", record_id, caller, f": {len(new)} jobs" if run else "")
        return record_id

    def cancel(self, record_id: str, how: Callable[[Connection, str], list[str]]) -> None:
        with self._change() as change:
            change.topics += how(change.sql, record_id)
        if change.topics:
            log.info("%s cancelled", record_id)

    def register(self, who: Identity, registration: Registration) -> None:
        with self._change() as change:
            live_workers.enrol(change.sql, who, registration)
            self._offers_due = 0
            change.topics.append(QUEUE)

    def claim(self, who: Identity, stay: bool = False) -> Assignment | None:
        """Starts the next attempt. A worker that asks twice missed the answer, and gets it again.

        With `stay`, it would rather not load another toolchain.
        """
        # If the start of an attempt is lost, its job is still in the queue.
        with self._change(durable=False) as change:
            row = _hear_from(change.sql, who)
            return self._assign(change, who, row.offers, row.held, stay)

    def exchange(self, who: Identity, attempt: OpenAttempt, result: Result, stay: bool) -> Claim:
        """Does `report` and then `claim`, in one transaction."""
        with self._change(durable=not attempt.job_id.startswith(CALL)) as change:
            row, refusal = _hear_from(change.sql, who), None
            if (held := row.held) == attempt:
                change.settle(attempt, result)
                held = None
            else:
                refusal = _not_held(attempt)
            given = self._assign(change, who, row.offers, held, stay)
            return Claim(assignment=given, refusal=refusal)

    def _assign(
        self,
        change: _Change,
        who: Identity,
        own: Sequence[Offer],
        held: OpenAttempt | None,
        stay: bool,
    ) -> Assignment | None:
        sql = change.sql
        assignment = held and change.hand_out(
            held, job_states.document(sql, held.job_id), self.limits, 0
        )
        while not assignment:
            heads = queue_order.heads(sql)
            offers = self._everyones_offers(sql) if heads else []
            if (head := next_for(heads, own, offers, now(), stay, who.id)) is None:
                return None
            attempt, job = job_states.start_attempt(sql, head.job_id, who.id)
            age_s = (now() - head.created_at).total_seconds()
            assignment = change.hand_out(attempt, job, self.limits, age_s)
        return assignment

    def _everyones_offers(self, sql: Connection) -> list[Offer]:
        """This is cached, as reading a hundred workers' offers would cost more than a job does."""
        if time.monotonic() >= self._offers_due:
            self._offers, self._offers_due = (
                live_workers.all_offers(sql),
                time.monotonic() + OFFERS_LAST_S,
            )
        return self._offers

    def heartbeat(
        self, who: Identity, attempt: OpenAttempt | None, done: JobProgress | None = None
    ) -> None:
        with self.database.read() as sql:
            row = live_workers.row(sql, who)
        if attempt and attempt != row.held:
            raise Conflict(_not_held(attempt))
        if row.due:
            # With a full disk, nobody's lease can be ended either.
            with suppress(NoSpace), self.database.write() as sql:
                live_workers.renew(sql, who.id)
                if attempt and done:
                    live_workers.note_progress(sql, attempt, done)

    def report(self, who: Identity, attempt: OpenAttempt, result: Result) -> None:
        with self._change() as change:
            if live_workers.row(change.sql, who).held != attempt:
                raise Conflict(_not_held(attempt))
            change.settle(attempt, result)

    def blobs_for(self, who: Identity, attempt: OpenAttempt) -> list[str]:
        with self.database.read() as sql:
            if live_workers.row(sql, who).held != attempt:
                raise Conflict(_not_held(attempt))
            return job_states.blobs_of(sql, attempt.job_id)

    def share(self, who: Identity, attempt: OpenAttempt, wanted: SharesWanted) -> SharesDone:
        with self._change(durable=False) as change:
            if live_workers.row(change.sql, who).held != attempt:
                raise Conflict(_not_held(attempt))
            done, has_new = shares.settle(change.sql, attempt, wanted)
            change.topics += [QUEUE] if has_new else []
        return done

    def leave(self, who: Identity, reason: str = "the worker was stopped") -> None:
        with self.database.read() as sql:
            live_workers.row(sql, who)
        self.strike_off(who.id, "interrupted", reason)

    def strike_off(self, worker: str, outcome: Outcome, reason: str) -> None:
        """Gives what a worker was running to another. Only `lab` counts against the job."""
        with self._change() as change:
            live_workers.remove(change.sql, worker)
            self._offers_due = 0
            change.topics.append(QUEUE)
            if attempt := job_states.held_by(change.sql, worker):
                if outcome == "lab":
                    change.settle(attempt, change.conclude(attempt.job_id, Finding("lab", reason)))
                else:
                    change.retry(attempt, outcome, reason)

    def refuse(self, need: str) -> bool:
        """Ends some of the jobs with a need that nothing meets, and says whether there were any."""
        with self._change() as change:
            offers = live_workers.all_offers(change.sql)
            if offers and (reason := Need.parse(need).objection(offers)):
                for job_id in queue_order.first_with(change.sql, need, REFUSED_AT_ONCE):
                    change.finish(job_id, change.conclude(job_id, Finding("no_runner", reason)))
        return bool(change.results)

    def forget_calls(self) -> None:
        answered = [self.answered_calls.popleft() for _ in range(len(self.answered_calls))]
        with self.database.read() as sql:
            is_due = answered or device_calls.any_abandoned(sql)
        if is_due:
            device_calls.forget(self.database, answered)

    @contextmanager
    def _change(self, *, durable: bool = True) -> Iterator[_Change]:
        with self.database.write(durable=durable) as sql:
            yield (change := _Change(sql))
        self.wakeups.notify(change.topics)
        for listener in self.on_queue if QUEUE in change.topics else ():
            listener()
        for attempt, outcome, message in change.ended:
            log.warning("%s attempt %d on %s ended as %s: %r", *attempt, outcome, message)
            for count in self.on_retry:
                count(outcome)
        for job_id, result in change.results:
            log.info("%s done: %s", job_id, "/".join(filter(None, [result.verdict, result.cause])))
            for observe in () if job_id.startswith(CALL) else self.on_result:
                observe(result)
        for attempt in change.started:
            log.info("%s attempt %d started on %s", *attempt)


def _hear_from(sql: Connection, who: Identity) -> WorkerState:
    row = live_workers.row(sql, who)
    if row.due:
        live_workers.renew(sql, who.id)
    return row


def _not_held(attempt: OpenAttempt) -> str:
    return f"{attempt.worker} does not hold attempt {attempt.number} of {attempt.job_id}"
