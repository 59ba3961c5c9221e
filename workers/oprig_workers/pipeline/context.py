"""A job's context holds the worker's limits, folder, runners and cache."""

from collections.abc import Callable
from dataclasses import dataclass

from oprig.job.limits import Limits
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.shares import ShareBox
from oprig_workers.pipeline.cache import Cache
from oprig_workers.runners.registry import Runners


@dataclass(frozen=True)
class JobContext:
    limits: Limits
    folder: JobFolder
    runners: Runners
    cache: Cache
    deadline: float
    """The job's time is up then, on the clock of `time.monotonic`."""
    on_try: Callable[[], None] = lambda: None
    """A diagnosis calls this before each other job that it runs."""
    shares: ShareBox | None = None
    """Only the job that the service knows can be shared, and none that a diagnosis makes of it."""
