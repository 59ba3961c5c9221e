"""Keeps a worker's lease, tells how far its attempt is, and learns if it is still wanted."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from oprig.errors import Conflict, Forbidden, NotFound, OprigError
from oprig.job.schema import Job
from oprig.protocol.assignment import HEARTBEAT_S, Assignment
from oprig.protocol.records import JobProgress
from oprig_workers.messages.progress import Progress
from oprig_workers.supervision.link import ServiceLink


@dataclass
class _InHand:
    """The thread that does an attempt shares this with the one that calls the service."""

    assignment: Assignment | None = None
    over: threading.Event = field(default_factory=threading.Event)
    """This is set if the attempt is cancelled, or given to another worker."""
    progress: JobProgress | None = None


class Heartbeat:
    def __init__(self, link: ServiceLink) -> None:
        self._link = link
        self._current = _InHand()
        threading.Thread(target=self._beat, daemon=True).start()

    @contextmanager
    def during(self, assignment: Assignment) -> Iterator[threading.Event]:
        self._current = _InHand(assignment)
        try:
            yield self._current.over
        finally:
            self._current = _InHand()

    def tell(self, job: Job, told: Progress) -> None:
        progress = JobProgress(stage=told.stage, tries=told.tries)
        if job.samples and told.samples_done is not None:
            progress.samples_done, progress.samples = told.samples_done, job.samples.count
        self._current.progress = progress

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_S)
            # A worker that has just handed in a job has said as much.
            while (left_s := self._link.answered_at + HEARTBEAT_S - time.monotonic()) > 0:
                time.sleep(left_s)
            current = self._current
            try:
                self._link.heartbeat(current.assignment, current.progress)
            except (Conflict, Forbidden, NotFound):
                current.over.set()
            except OprigError:
                # The service is away. The attempt will still be ours when it is back.
                continue
