"""What a runner is. A lab adds its own through the entry point `oprig.runners`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from oprig.job.schema import Job
from oprig.job.targets import Executed, Family
from oprig_workers.cases.arrays import Array
from oprig_workers.programs.program import Memory, Program


@dataclass(frozen=True)
class Launch:
    job: Job
    program: Program
    inputs: list[Array]
    """In the program's order, with the shapes that PyTorch sees."""
    tosa: Mapping[bytes, bytes]
    """By delegate blob, the TOSA graph that it was made from. A `program` job has none."""
    memory: Memory | None
    """The board's memory, on an Ethos-U target."""
    artifacts: Path
    """A file that is left here becomes an artifact."""
    deadline: float
    """When the job's time is up, on the clock of `time.monotonic`."""
    kept: dict[Any, Any] = field(default_factory=dict)
    """The same for all of a job's samples, so a runner can keep here what it has worked out."""

    @property
    def wants_cycles(self) -> bool:
        return self.job.measure_cycles or self.job.expect.max_cycles is not None


@dataclass(frozen=True)
class Execution:
    outputs: list[Array]
    """All of the program's, with the shapes that PyTorch sees."""
    measured: dict[str, int] = field(default_factory=dict)
    """By the names of `Performance`."""
    notes: list[str] = field(default_factory=list)


class Runner(Protocol):
    """One that fits only some boards also has `configurations`, as in an `Offer`.

    One that takes more than a `.pte` also has `formats`, such as `("pte", "tflite")`.
    """

    @property
    def executes(self) -> Mapping[Family, Executed]:
        """The families of targets that it serves, and what it executes for each."""

    def missing(self, family: Family) -> str | None:
        """Why it cannot work on this machine, and how to mend that. Asked once, at the start."""

    def objection(self, launch: Launch) -> str | None:
        """Why it cannot take this program. `auto` then goes on to the next runner."""

    def run(self, launch: Launch) -> Execution:
        """Raises `Fault` if the program is wrong, `Unsupported`, or `Stop` for any other cause."""


@runtime_checkable
class Stateful(Protocol):
    """A runner that can keep a program loaded, which ordered samples need."""

    def start(self, launch: Launch) -> Callable[[list[Array]], Execution]:
        """Gives a function that runs one sample. What it leaves in memory, the next one finds."""
