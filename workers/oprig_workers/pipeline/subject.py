"""The thing under test: a program, and what it should give. A front end makes one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from oprig.job.recipe import Vela
from oprig.protocol.result import HostOp
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.reference import Answers, Reference
from oprig_workers.judging.twins import Trace
from oprig_workers.messages.facts import Facts
from oprig_workers.programs import ends
from oprig_workers.programs.program import Program, Source


class Oracle(Protocol):
    def answers(
        self, inputs: Sequence[Array], got: Sequence[Array], trace: Trace | None
    ) -> Answers:
        """Takes the next sample, with the device's outputs and the tensors between its layers."""


@dataclass(frozen=True)
class Subject:
    program: Program
    host_ops: list[HostOp]
    oracle: Oracle | list[Reference]
    """A program that was compiled elsewhere has no model, and so only what the job says."""
    places: Sequence[int | Array]
    """Where each is among the program's outputs. What the program never writes is as it began."""
    sources: dict[bytes, Source] = field(default_factory=dict)
    origins: dict[bytes, dict[str, list[str]]] = field(default_factory=dict)
    """For each TOSA graph, the nodes of the model that each of its tensors comes from."""
    facts: Facts = field(default_factory=Facts)
    vela: Vela | None = None
    """On an Ethos-U, the settings that it was compiled with, as far as they are known."""
    as_floats: Mapping[int, Grid] = field(default_factory=dict)
    """The program's integer outputs that are judged as the floats that they stand for."""
    input_grids: Sequence[Grid | None] = ()
    """Those onto which its inputs are quantized."""
    stand_ins: Sequence[str] = ()
    """Notes on what runs in place of a board's kernels, unless firmware runs the program."""
    whole: Source | None = None
    """Where Vela compiled all delegates in one go, what it thought of them."""
    locate: Callable[[list[list[Array]], bool], Facts] | None = None
    """Judges each op apart, on the last of these samples. It is told whether the outputs differ."""

    def feed(self, inputs: Sequence[Array]) -> list[Array]:
        """A sample as the program takes it."""
        return ends.feed(list(filter(None, self.program.inputs)), inputs, self.program.format)

    def among(self, outputs: Sequence[Array]) -> list[Array]:
        """The program's outputs as they are judged."""
        read = list(outputs)
        for index, grid in self.as_floats.items():
            if read[index].dtype.kind in "iu":
                read[index] = grid.dequantize(read[index])
        return [read[at] if isinstance(at, int) else at for at in self.places]
