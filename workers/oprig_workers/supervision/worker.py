"""The worker's loop: claim a job, watch the toolchain do it, and report."""

import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from oprig.assignment import Assignment, Registration
from oprig.errors import Conflict, TooLarge
from oprig.exits import describe_exit
from oprig.job import Job
from oprig.records import Offer
from oprig.result import Result
from oprig.targets import RUNNERS
from oprig.verdict import Finding, one_line
from oprig_workers import transcript
from oprig_workers.draft import CRASH_CAUSES, Draft, Stage
from oprig_workers.folder import JobFolder
from oprig_workers.supervision.child import Child
from oprig_workers.supervision.heartbeat import heartbeat
from oprig_workers.supervision.link import Link

START_S = 600
POLL_S = 0.1
# These come from outside, as when memory runs out, and say nothing of the job.
OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Worker:
    def __init__(self, link: Link, folder: Path) -> None:
        self._link = link
        self._folder = folder
        self._job_folder = JobFolder.of_worker(folder)
        self._child: Child | None = None
        self._registration: Registration | None = None

    def work(self) -> None:
        while True:
            self._warm_up()
            if assignment := self._link.claim():
                # A conflict means that the job was cancelled just as it ended.
                with heartbeat(self._link, assignment) as over, suppress(Conflict):
                    if result := self._attempt(assignment, over):
                        self._link.report(assignment, result)
                shutil.rmtree(self._job_folder.root, ignore_errors=True)

    def close(self) -> None:
        if self._child:
            self._child.kill()

    def _warm_up(self) -> Child:
        """Have a toolchain ready, and the service told of what it offers."""
        if self._child and (self._child.alive or not self._usable):
            return self._child
        self.close()
        self._child = child = Child(self._folder)
        deadline = time.monotonic() + START_S
        try:
            while (message := child.receive(1)) is None and time.monotonic() < deadline:
                if self._registration:
                    # Keeps the lease, however slow the import is.
                    self._link.register(self._registration)
        except EOFError:
            message = None
        if message is None and -(status := child.exit_status()) in OUTSIDE_SIGNALS:
            raise SystemExit(f"oprig: the toolchain {describe_exit(status)} as it loaded")
        self._registration = (
            Registration.model_validate_json(message) if message else _without_toolchain(child.log)
        )
        self._link.register(self._registration)
        return child

    @property
    def _usable(self) -> bool:
        offers = self._registration.offers if self._registration else []
        return any(offer.reason is None for offer in offers)

    def _attempt(self, assignment: Assignment, over: threading.Event) -> Result | None:
        job = Job.parse(assignment.job)
        folder = self._job_folder
        folder.create()
        for digest in set(job.blobs.values()):
            (folder.blobs / digest).write_bytes(self._link.download(digest))
        child = self._warm_up()
        started = time.monotonic()
        child.send(assignment.model_dump_json())
        draft = self._watch(child, job, over)
        if draft.spent or not draft.finished:
            child.kill()
        if over.is_set():
            return None
        draft.timings["total"] = round(time.monotonic() - started, 4)
        assert self._registration is not None
        return draft.conclude(job, self._registration.versions, self._upload_artifacts(draft))

    def _watch(self, child: Child, job: Job, over: threading.Event) -> Draft:
        draft = Draft()
        deadline = time.monotonic() + job.timeout_s
        while not (draft.finished or over.is_set()):
            if (left := deadline - time.monotonic()) <= 0:
                message = f"still in the stage {draft.stage} after {job.timeout_s:g} s (timeout_s)"
                if draft.stage == "second_opinion":
                    # The verdict is known by then, and a timeout must not outrank it.
                    draft.notes.append(f"No time was left for the second run: {message}.")
                else:
                    draft.findings.append(Finding("timeout", message))
                break
            try:
                if update := child.receive(min(POLL_S, left)):
                    draft = Draft.model_validate_json(update)
            except EOFError:
                log = transcript.tail(self._job_folder.log)
                draft.findings.append(explain_death(child.exit_status(), draft.stage, log))
                break
        return draft

    def _upload_artifacts(self, draft: Draft) -> dict[str, str]:
        digests = {}
        for path in sorted(self._job_folder.artifacts.iterdir()):
            try:
                digests[path.name] = self._link.upload(path.read_bytes())
            except TooLarge as error:
                draft.notes.append(f"The artifact {path.name} was not kept: {error}")
        return digests


def explain_death(status: int, stage: Stage, log: str) -> Finding:
    message = f"the toolchain {describe_exit(status)} in the stage {stage}"
    if -status in OUTSIDE_SIGNALS:
        return Finding("lab", f"{message}; the machine may be short of memory")
    last_words = [line for line in transcript.complaints(log) if "Fatal Python" not in line][-1:]
    return Finding(CRASH_CAUSES[stage], ": ".join([message, *last_words]))


def _without_toolchain(log: Path) -> Registration:
    """Register all the same: jobs then learn what is wrong, and do not wait for ever."""
    last_line = transcript.tail(log).strip().rpartition("\n")[2]
    reason = one_line(
        f"the toolchain does not load ({last_line}); install oprig with the extra [worker]"
    )
    offers = [
        Offer(family=family, runner=runner, executes=executes, reason=reason)
        for family, row in RUNNERS.items()
        for runner, executes in row.items()
    ]
    return Registration(pid=os.getpid(), offers=offers, versions={})
