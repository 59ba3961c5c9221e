"""A runner opens a program, and gives a session that runs samples on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from oprig.job.schema import Job
from oprig.job.targets import Executed, Family
from oprig_workers.programs.program import BoardMemory, Program
from oprig_workers.tensors.arrays import Array


@dataclass(frozen=True)
class Launch:
    """A runner is given this, and nothing else."""

    job: Job
    program: Program
    inputs: list[Array]
    """These are one sample's, in the program's order, with the shapes that PyTorch sees."""
    tosa: Mapping[bytes, bytes]
    """This maps a delegate's blob to its TOSA graph. A `program` job has none."""
    memory: BoardMemory | None
    """Only an Ethos-U target has this."""
    artifacts: Path
    """A file that is left here becomes an artifact."""
    deadline: float
    """The job's time is up then, on the clock of `time.monotonic`."""

    @property
    def carries_state(self) -> bool:
        """A `.tflite`'s custom op may keep a state that its file does not show."""
        return self.job.is_ordered and (self.program.has_state or self.program.format == "tflite")

    @property
    def wants_cycles(self) -> bool:
        return self.job.measure_cycles or self.job.expect.max_cycles is not None


@dataclass(frozen=True)
class Execution:
    """A runner gives one of these for each sample."""

    outputs: list[Array]
    """These are all of the program's, with the shapes that PyTorch sees."""
    measured: dict[str, int] = field(default_factory=dict)
    """The keys are the fields of `Performance`."""
    notes: list[str] = field(default_factory=list)


class RunnerSession(Protocol):
    """A session holds one loaded program. Its state carries over from sample to sample."""

    def run(self, batch: Sequence[list[Array]]) -> Iterable[Execution]:
        """Raises `Fault` if the program is wrong, `Unsupported`, or `Stop` for any other cause.

        If it yields its executions, those before the error are still judged.
        """

    def reset(self) -> None:
        """Puts the program's state back to its initial values."""

    def close(self) -> None:
        """This is called once, however the job ends."""


class Runner(Protocol):
    """A lab adds its own through the entry point `oprig.runners`.

    `docs/runners.md` has the optional members: `configurations`, `formats` and `keeps_state`.
    """

    @property
    def executes(self) -> Mapping[Family, Executed]:
        """Maps each family of targets that it serves to what it executes there."""

    def missing(self, family: Family) -> str | None:
        """Says why it cannot work on this machine. It is asked once, at the start."""

    def objection(self, launch: Launch) -> str | None:
        """Says why it cannot take this program. `auto` then tries the next runner."""

    def open(self, launch: Launch) -> RunnerSession: ...
