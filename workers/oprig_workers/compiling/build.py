"""What compiling gives."""

from dataclasses import dataclass, field

from oprig.result import HostOp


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
