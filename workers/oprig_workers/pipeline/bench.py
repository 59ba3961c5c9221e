"""What a worker puts at a job's disposal."""

from dataclasses import dataclass

from oprig.job.limits import Limits
from oprig_workers.messages.folder import JobFolder
from oprig_workers.pipeline.cache import Cache
from oprig_workers.runners.registry import Runners


@dataclass(frozen=True)
class Bench:
    limits: Limits
    folder: JobFolder
    runners: Runners
    cache: Cache
    deadline: float
    """When the job's time is up, on the clock of `time.monotonic`."""
