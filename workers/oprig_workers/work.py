"""A job in hand."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig_simulators import Fault, Unsupported
from oprig_workers.cache import Cache
from oprig_workers.draft import Draft, Stage, Stop
from oprig_workers.folder import JobFolder
from oprig_workers.runners.registry import Runners


@dataclass(frozen=True)
class Work:
    job: Job
    limits: Limits
    folder: JobFolder
    runners: Runners
    cache: Cache
    publish: Callable[[Draft], None]
    draft: Draft = field(default_factory=Draft)
    started: float = field(default_factory=time.monotonic)

    @contextmanager
    def stage(self, name: Stage) -> Iterator[None]:
        """Tell the supervisor, keep the time, and turn a simulator's errors into findings."""
        self.draft.stage = name
        self.publish(self.draft)
        start = time.monotonic()
        try:
            yield
        except Fault as error:
            raise Stop("run", str(error)) from error
        except Unsupported as error:
            raise Stop("unsupported", f"oprig cannot simulate this: {error}") from error
        finally:
            spent = self.draft.timings.get(name, 0) + time.monotonic() - start
            self.draft.timings[name] = round(spent, 4)
