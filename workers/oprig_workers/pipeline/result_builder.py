"""Collects a running job's result, and sends it to the supervisor before each stage."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oprig_simulators import Fault, Unsupported
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import Progress, Stage
from oprig_workers.messages.shares import SharesOffered
from oprig_workers.messages.stop import Stop


class ResultBuilder:
    def __init__(self, publish: Callable[[Progress], None] = lambda progress: None) -> None:
        self._publish = publish
        self._stage: Stage = "prepare"
        self._samples_done: int | None = None
        self._tries, self._has_news = 0, True
        self.shares: SharesOffered | None = None
        """The supervisor learns of these before the next stage."""
        self._committed = self._provisional = PartialResult()

    @property
    def found(self) -> PartialResult:
        return self._committed + self._provisional

    @property
    def progress(self) -> Progress:
        done = self._samples_done
        return Progress(
            stage=self._stage,
            samples_done=done,
            tries=self._tries,
            shares=self.shares,
            found=self.found,
        )

    def count_try(self) -> None:
        self._tries += 1
        self._publish(self.progress)

    def add(self, found: PartialResult) -> None:
        self._committed += found
        self._has_news = True

    def set_provisional(self, so_far: PartialResult) -> None:
        """Replaces the budgets' and samples' results, which stand if the job ends early."""
        self._provisional, self._has_news = so_far, True

    def commit_provisional(self) -> None:
        self._committed, self._provisional = self.found, PartialResult()

    @contextmanager
    def stage(self, name: Stage, samples_done: int | None = None) -> Iterator[None]:
        """Tells the supervisor, keeps the time, and turns a simulator's errors into findings."""
        if self._has_news or (name, samples_done) != (self._stage, self._samples_done):
            self._stage, self._samples_done, self._has_news = name, samples_done, False
            self._publish(self.progress)
        start = time.monotonic()
        try:
            yield
        except Fault as error:
            raise Stop("run", str(error)) from error
        except Unsupported as error:
            raise Stop("unsupported", f"oprig cannot simulate this: {error}") from error
        finally:
            self._committed += PartialResult(timings={name: time.monotonic() - start})
