"""What compiling gives."""

from dataclasses import dataclass, field

from oprig.protocol.result import HostOp
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.reference import Reference
from oprig_workers.programs.program import Source
from oprig_workers.pytorch.forms import Form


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


@dataclass(frozen=True)
class Compiled:
    """A program and its reference outputs: all of a job that is worth keeping for a repeat."""

    build: Build
    references: list[Reference]
    """For what the model returns, and then what it writes."""
    written: list[int | Array]
    """For each write, its row in the program's table of values.

    Where the program makes no such write, the tensor's first value.
    """
    form: Form | None = None
    """What was compiled. The cache does not keep this."""
