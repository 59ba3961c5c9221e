"""The worker's loop claims a job, has the toolchain do it, and reports the result."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from oprig.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    NoSpace,
    NotFound,
    OprigError,
    ServiceError,
    TooLarge,
)
from oprig.job.change import TRIAL, merged
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.protocol.assignment import CLAIM_WAIT_S, HEARTBEAT_S, Assignment, Handover, Registration
from oprig.protocol.findings import Finding
from oprig.protocol.records import Offer
from oprig.protocol.result import Result
from oprig.rules.need import no_toolchain
from oprig.rules.other_toolchains import on_toolchain, worth_trying
from oprig.rules.verdict import conclude, one_line, unreadable
from oprig_workers.hardware.description import KnownBoard
from oprig_workers.hardware.errors import BoardError
from oprig_workers.messages.progress import JobRequest, Progress
from oprig_workers.supervision.artifacts import Parcel, pack, with_digests, with_uploads
from oprig_workers.supervision.boards import BoardPool
from oprig_workers.supervision.fetching import fetch_blobs
from oprig_workers.supervision.health import RunnerHealth
from oprig_workers.supervision.heartbeat import Heartbeat
from oprig_workers.supervision.link import ServiceLink
from oprig_workers.supervision.sharer import Sharer
from oprig_workers.toolchains.pool import ToolchainPool

Idle = Callable[[Sequence[Offer]], bool]
"""This waits for word of a job. False means that the service must be waited on instead."""

log = logging.getLogger("oprig")


class Worker:
    def __init__(
        self, link: ServiceLink, pool: ToolchainPool, idle: Idle = lambda offers: False
    ) -> None:
        self._link = link
        self._pool = pool
        self._boards = BoardPool()
        self._idle = idle
        self._health = RunnerHealth(self._try_job)
        self._heartbeat = Heartbeat(link)
        self._announced: Registration | None = None
        self._announcing = threading.Lock()
        self.busy = False
        self.draining = False

    def work(self) -> None:
        threading.Thread(target=self._watch_toolchains, daemon=True).start()
        wait_s = 0.0
        while not self.draining:
            self._health.recheck()
            self._pool.warm_up()
            offers = self._announce().offers
            try:
                assignment = self._link.claim(wait_s, self._pool.would_stay())
            except NotFound:
                self._announced = None
                continue
            self.busy = worked = assignment is not None
            was_called = False
            while assignment:
                was_called = "call" in assignment.job or "share" in assignment.job
                assignment = self._take(assignment)
                self._health.recheck()
            self.busy = False
            # More calls will follow, and Redis could give the word of them to another worker.
            wait_s = 0 if not was_called and (worked or self._idle(offers)) else CLAIM_WAIT_S

    def _watch_toolchains(self) -> None:
        """A toolchain that is added during a long job must not be unknown until its end."""
        while True:
            time.sleep(HEARTBEAT_S)
            self._pool.rescan()
            # The loop itself will meet whatever is refused here.
            with suppress(OprigError):
                if self._announced and not self.draining:
                    self._announce()

    def _announce(self) -> Registration:
        with self._announcing:
            ready = self._pool.registration()
            own = {"offers": self._working(ready.offers), "boards": self._boards.records()}
            current = ready.model_copy(update=own)
            if current != self._announced:
                self._link.register(current)
                self._announced = current
                log.info("offering %s", _describe(current))
            return current

    def _working(self, offers: Sequence[Offer]) -> list[Offer]:
        return self._health.applied_to(self._boards.applied_to(offers))

    def _take(self, assignment: Assignment) -> Assignment | None:
        """Returns the next job, if one came with the answer to this one's result."""
        log.info("%s started", _label(assignment))
        with self._heartbeat.during(assignment) as over:
            try:
                return self._see_through(assignment, over)
            except (Conflict, NotFound, ServiceError) as refusal:
                log.warning("%s dropped: %s", _label(assignment), refusal)
                return None

    def _see_through(self, assignment: Assignment, over: threading.Event) -> Assignment | None:
        """Whatever goes wrong with one job ends that job, and never the worker."""
        try:
            return self._hand_in(assignment, *self._attempt(assignment, over))
        except (Conflict, NotFound, Forbidden):
            raise
        except Exception as error:
            log.exception("%s could not be finished", assignment.job_id)
            # It may be in the middle of this job.
            self._pool.close()
            result = Result(
                verdict="error",
                cause="lab" if isinstance(error, ServiceError) else "internal",
                message=one_line(f"the worker could not finish or report the job: {error!r}"),
            )
            return self._hand_in(assignment, result, {})

    def _hand_in(self, assignment: Assignment, result: Result, parcel: Parcel) -> Assignment | None:
        label, outcome = _label(assignment), result.cause or result.verdict
        # A job must not wait here for a toolchain to load again, while other workers are idle.
        if self._pool.ready and not self.draining and result.cause != "lab":
            handover = Handover(
                job_id=assignment.job_id,
                attempt=assignment.attempt,
                result=with_digests(result, parcel),
                blobs=list(parcel.values()),
            )
            # What the service refuses together, it may still take singly.
            with suppress(TooLarge, NoSpace, ServiceError):
                self._announce()
                answer = self._link.exchange(handover, self._pool.would_stay())
                if answer.refusal:
                    log.warning("%s dropped: %s", label, answer.refusal)
                else:
                    log.info("%s reported: %s", label, outcome)
                return answer.assignment
        self._link.report(assignment, with_uploads(result, parcel.items(), self._link))
        log.info("%s reported: %s", label, outcome)
        return None

    def _attempt(self, assignment: Assignment, over: threading.Event) -> tuple[Result, Parcel]:
        try:
            job = Job.parse(assignment.job)
        except InvalidRequest as error:
            return unreadable(error), {}
        try:
            with self._boards.holding(job, over) as held, self._pool.job_folder.in_use() as folder:
                board = held.known if held else None
                # It may have been cancelled while it waited for the board.
                result = None if over.is_set() else self._run(job, assignment, over, board)
                if result is None or over.is_set():
                    raise Conflict("it was cancelled, or given to another worker")
                reason = held.doubt(result) if held else None
                if (parcel := {} if job.is_unlisted else pack(folder.artifacts)) is None:
                    files = ((p.name, p.read_bytes()) for p in sorted(folder.artifacts.iterdir()))
                    result = with_uploads(result, files, self._link)
                # Only now, as another run writes over the artifacts.
                result = (
                    result if reason else self._try_elsewhere(job, assignment, result, over, board)
                )
            if reason := reason or self._health.doubt(job, result):
                # Before the report, so that the next attempt is not sent to the same runner.
                self._announce()
                kept = {"artifacts": result.artifacts, "toolchain": result.toolchain}
                result = conclude(job, [Finding("lab", reason)]).model_copy(update=kept)
        except BoardError as error:
            self._announce()
            return conclude(job, [Finding("lab", str(error))]), {}
        except (OSError, NotFound) as error:
            lack = Finding("lab", f"the worker cannot get its files: {error}")
            return conclude(job, [lack]), {}
        return result, parcel or {}

    def _run(
        self,
        job: Job,
        assignment: Assignment,
        over: threading.Event,
        board: KnownBoard | None,
        *,
        is_try: bool = False,
    ) -> Result:
        submitted_at = time.monotonic() - assignment.age_s
        fetch_blobs(job, assignment, self._pool.job_folder, self._link)
        toolchain = self._pool.take(job.toolchain, submitted_at, with_torch=not job.is_tflite)
        if toolchain is None:
            return self._lacking(job)
        offers = self._working(toolchain.loaded.offers if toolchain.loaded else [])
        request = JobRequest(
            job=assignment.job,
            limits=assignment.limits,
            offers=offers,
            submitted_at=submitted_at,
            board=board,
        )
        sharer = Sharer(self._link, assignment, self._pool.job_folder.shares, toolchain.versions)

        def tell(progress: Progress) -> None:
            self._heartbeat.tell(job, progress)
            # A try on another toolchain is not the job that the service knows.
            sharer.tell(None if is_try else progress.shares)

        with closing(sharer):
            found = toolchain.run(request, assignment.limits.time_for(job), over, tell)
        return toolchain.conclude(job, found)

    def _try_elsewhere(
        self,
        job: Job,
        assignment: Assignment,
        result: Result,
        over: threading.Event,
        board: KnownBoard | None,
    ) -> Result:
        """Tries other toolchains, as that is the workaround that costs a model least."""
        if result.verdict != "fail" or job.share:
            return result
        own = self._pool.registration()
        warm = {offer.toolchain for offer in own.offers if offer.warm}
        for name in worth_trying(job, result, own.toolchains, warm):
            change = on_toolchain(job, name)
            fields = merged(assignment.job, change.fields | TRIAL)
            again = assignment.model_copy(update={"job": fields})
            if over.is_set():
                break
            if self._run(Job.parse(again.job), again, over, board, is_try=True).verdict == "pass":
                return result.model_copy(update={"way_out": change})
        return result

    def _lacking(self, job: Job) -> Result:
        """The toolchain was removed a moment ago. Another worker may still have it."""
        reason = no_toolchain(job.toolchain, self._announce().toolchains)
        return conclude(job, [Finding("lab", reason)])

    def _try_job(self, job: Job) -> Result:
        if (toolchain := self._pool.take(job.toolchain, asked_at=0, with_torch=True)) is None:
            return self._lacking(job)
        offers = toolchain.loaded.offers if toolchain.loaded else []
        request = JobRequest(job=job.to_json(), limits=Limits(), offers=offers)
        with self._pool.job_folder.in_use():
            return toolchain.conclude(job, toolchain.run(request, job.timeout_s, threading.Event()))


def _label(assignment: Assignment) -> str:
    return f"{assignment.job_id} attempt {assignment.attempt}"


def _describe(registration: Registration) -> str:
    offers, names = registration.offers, list(registration.toolchains)
    runners = ", ".join(dict.fromkeys(offer.runner for offer in offers if not offer.reason))
    toolchains = f", on the toolchains {', '.join(names)}" if len(names) > 1 else ""
    return runners + toolchains if runners else f"nothing: {offers[0].reason}"
