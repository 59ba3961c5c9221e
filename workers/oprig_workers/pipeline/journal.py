"""The record of a job in hand."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from oprig_simulators import Fault, Unsupported
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.progress import Progress, Stage
from oprig_workers.messages.stop import Stop

Stages = Callable[[Stage], AbstractContextManager[None]]
"""`Journal.stage`, for work that spans several."""


class Journal:
    def __init__(self, publish: Callable[[Progress], None] = lambda progress: None) -> None:
        self._publish = publish
        self._stage: Stage = "prepare"
        self._samples_done: int | None = None
        self._settled = self._provisional = Facts()

    @property
    def facts(self) -> Facts:
        return self._settled + self._provisional

    @property
    def progress(self) -> Progress:
        return Progress(stage=self._stage, samples_done=self._samples_done, facts=self.facts)

    def add(self, facts: Facts) -> None:
        self._settled += facts

    def revise(self, so_far: Facts) -> None:
        """Replace what the samples had shown. It stands if the job ends before the next."""
        self._provisional = so_far

    def settle(self) -> None:
        self._settled, self._provisional = self.facts, Facts()

    @contextmanager
    def stage(self, name: Stage, samples_done: int | None = None) -> Iterator[None]:
        """Tell the supervisor, keep the time, and turn a simulator's errors into findings."""
        self._stage, self._samples_done = name, samples_done
        self._publish(self.progress)
        start = time.monotonic()
        try:
            yield
        except Fault as error:
            raise Stop("run", str(error)) from error
        except Unsupported as error:
            raise Stop("unsupported", f"oprig cannot simulate this: {error}") from error
        finally:
            self.add(Facts(timings={name: time.monotonic() - start}))
