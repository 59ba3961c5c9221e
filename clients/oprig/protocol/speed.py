"""A result says what its latency rests on, and where the time goes."""

from typing import Literal

from pydantic import Field

from oprig.job.boards import Cpu, MemoryKind
from oprig.job.fields import Answer

Bound = Literal["compute", MemoryKind, "cpu"]


class LayerCost(Answer):
    name: str | None = None
    """A file that came compiled has no names, and nor has an op on the CPU."""
    op: str
    """This is an NPU operation with its sizes, or a CPU kernel with all its calls."""
    ms: float
    bound: Bound
    """Most of that goes to the NPU's computing, to waiting for this memory, or to the CPU."""


class Speed(Answer):
    low_ms: float
    high_ms: float
    """Published measurements suggest that hardware takes between these two."""
    npu_mhz: float
    cpu_mhz: float
    cpu: Cpu
    system_config: str
    """The memories are taken to be as fast as Vela's configuration of this name says."""
    off_npu_cycles: int = 0
    """Ops on the CPU take as long as this many of the NPU's cycles, which `max_cycles` counts.
    Quantizing and dequantizing are left out."""
    left_out: str | None = None
    """The latency lacks this, so it is only the least that the program takes."""
    layers: list[LayerCost] = Field(default_factory=list)
    """These are the costliest, in that order."""
    advice: list[str] = Field(default_factory=list)
    """Each names a cause and the change that would help, with the largest gain first."""
