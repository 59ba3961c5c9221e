"""What compiling gives."""

from dataclasses import dataclass, field

from oprig.result import HostOp
from oprig_workers.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.model import Reference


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


@dataclass(frozen=True)
class Compiled:
    """A program and its reference outputs: all of a job that is worth keeping for a repeat."""

    build: Build
    original: list[Array]
    """PyTorch's outputs."""
    quantized: list[Array]
    """The quantized model's outputs, if there is one."""
    grids: list[Grid | None]
    reference: Reference | None = None
    """The cache does not keep this."""
