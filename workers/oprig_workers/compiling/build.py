"""What compiling gives."""

from dataclasses import dataclass, field

from oprig.protocol.result import HostOp
from oprig_workers.compiling.integer_ends import IntegerEnds
from oprig_workers.programs.program import Source
from oprig_workers.pytorch.oracle import Calibrated


@dataclass(frozen=True)
class Build:
    pte: bytes
    aten_ops: list[str]
    """After quantizing, each as `op.overload`."""
    edge_ops: list[str]
    """Before partitioning."""
    host_ops: list[HostOp]
    """After partitioning, with quantizing and dequantizing."""
    sources: dict[bytes, Source]
    """By delegate blob."""
    written: dict[str | int, int] = field(default_factory=dict)
    """The row of each buffer (by name) and input (by position) that the program writes to."""
    origins: dict[bytes, dict[str, list[str]]] = field(default_factory=dict)
    """For each TOSA graph, the nodes of the model that each of its tensors comes from."""
    ends: IntegerEnds = field(default_factory=IntegerEnds)


@dataclass(frozen=True)
class Compiled:
    """All of a job that is worth keeping for another with the same model."""

    build: Build
    written: list[int | None]
    """For each of the model's writes, its row in the program, if the program makes it."""
    forms: Calibrated | None
