"""The thing under test: a program, and what it should give. A front end makes one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from oprig.protocol.result import HostOp
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.reference import Reference
from oprig_workers.messages.facts import Facts
from oprig_workers.programs.program import Program, Source


class Origin(Protocol):
    """The model that a program was compiled from. Each answer has an entry for each reference."""

    def cancelling(self) -> list[float]:
        """How far the rounding of floats can move an output, where a sum cancels."""

    def spread(self, *, inside: bool = False) -> list[Array]:
        """How far any rounding can move each element. `inside` leaves out an output's own."""


@dataclass(frozen=True)
class Subject:
    program: Program
    host_ops: list[HostOp]
    references: list[Reference]
    places: Sequence[int | Array]
    """Where each is among the program's outputs. What the program never writes is as it began."""
    sources: dict[bytes, Source] = field(default_factory=dict)
    origin: Origin | None = None
    facts: Facts = field(default_factory=Facts)

    def among(self, outputs: Sequence[Array]) -> list[Array]:
        return [outputs[at] if isinstance(at, int) else at for at in self.places]
