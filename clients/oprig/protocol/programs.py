"""A result describes its program's inputs, outputs, kernels and memory."""

from typing import Literal

from pydantic import Field

from oprig.job.boards import MemoryKind
from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.job.programs import Format

TITLES: dict[MemoryKind, str] = {"sram": "SRAM", "dram": "DRAM", "flash": "flash"}


class PortSummary(Answer):
    """Describes an input or an output as firmware sees it."""

    dtype: str
    shape: list[int] = Field(default_factory=list)
    layout: Literal["contiguous", "channels_last", "other"] = "contiguous"
    dim_order: list[int] = Field(default_factory=list)
    """The axes lie in memory in this order, the outermost first."""
    scale: float | None = None
    zero_point: int | None = None
    """An integer of this tensor stands for (integer - zero_point) * scale."""
    writes: str | None = None
    """An output is the new value of this input."""
    value: Number | None = None
    """An input that is no tensor was traced with this value."""
    is_tensor: bool = True


class ProgramSummary(Answer):
    format: Format
    method: str | None = None
    inputs: list[PortSummary]
    outputs: list[PortSummary]
    kernels: list[str]
    """The firmware must link these. Each is listed once."""
    has_state: bool = False
    """One sample's outputs can depend on the samples before it."""
    resource_variables: int = 0
    """A `.tflite` with any of these needs a `MicroResourceVariables` of this size."""
    arena_bytes: int | None = None
    """A `.tflite` needs a tensor arena of this size."""


class MemoryPart(Answer):
    name: str
    memory: MemoryKind
    bytes: int
    estimated: bool = False
    """The program does not state this figure."""
    bank: str | None = None
    """It lies in this bank of the board's memory."""
    is_external: bool = False
    """That bank is external flash."""


class MemoryUse(Answer):
    """A board must hold these parts."""

    parts: list[MemoryPart]
    board: str | None = None
    capacity: dict[MemoryKind, int] = Field(default_factory=dict)
    """Each memory that the board has a limit for has this many bytes beside its firmware."""
    left: dict[MemoryKind, int] = Field(default_factory=dict)
    """This many of them stay free. Where the parts do not fit, it is the shortfall, under 0."""
    counting: int = 1
    """This numbers the rules by which the parts were counted, which a release may change."""

    def used(self, memory: MemoryKind) -> int:
        return sum(part.bytes for part in self.parts if part.memory == memory)

    def title_of(self, memory: MemoryKind) -> str:
        is_external = any(part.is_external for part in self.parts if part.memory == memory)
        return "external flash" if is_external else TITLES[memory]
