"""Most runners take one sample at a time, and share this session."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.tensors.arrays import Array

RunOne = Callable[[list[Array]], Execution]


@dataclass
class SampleBySample:
    load: Callable[[], RunOne]
    """This is called before the first sample, and again after each reset."""
    _run_one: RunOne | None = None

    def run(self, batch: Sequence[list[Array]]) -> Iterator[Execution]:
        self._run_one = self._run_one or self.load()
        return map(self._run_one, batch)

    def reset(self) -> None:
        self._run_one = None

    close = reset


def open_session(runner: Any, launch: Launch) -> RunnerSession:
    """A plug-in that needs no session of its own has `run(launch)`, and perhaps `start(launch)`."""
    if hasattr(runner, "open"):
        session: RunnerSession = runner.open(launch)
        return session
    if hasattr(runner, "start"):
        return SampleBySample(lambda: runner.start(launch))
    return SampleBySample(lambda: lambda inputs: runner.run(replace(launch, inputs=inputs)))


def keeps_state(runner: Any) -> bool:
    return getattr(runner, "keeps_state", hasattr(runner, "open") or hasattr(runner, "start"))


def run_from_reset(session: RunnerSession, inputs: list[Array]) -> Execution:
    session.reset()
    (execution,) = session.run([inputs])
    return execution
