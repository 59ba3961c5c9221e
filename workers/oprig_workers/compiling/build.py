"""What compiling gives."""

from dataclasses import dataclass, field

from oprig.protocol.result import HostOp
from oprig_workers.arrays import Array
from oprig_workers.forms import Form
from oprig_workers.judging.reference import Reference


@dataclass(frozen=True)
class Source:
    """What a delegate's blob was made from, and what its compiler thought of it."""

    tosa: bytes
    estimates: dict[str, int] = field(default_factory=dict)
    """By the names of `Performance`."""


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
