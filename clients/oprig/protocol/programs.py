"""What a result says of its program: its ends, its kernels and its memory."""

from typing import Literal

from pydantic import Field

from oprig.job.boards import MemoryKind
from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.job.programs import Format


class End(Answer):
    """An input or an output, as firmware sees it."""

    dtype: str
    shape: list[int] = Field(default_factory=list)
    layout: Literal["contiguous", "channels_last", "other"] = "contiguous"
    dim_order: list[int] = Field(default_factory=list)
    """The axes as they lie in memory, the outermost first."""
    scale: float | None = None
    zero_point: int | None = None
    """An integer of this end stands for (integer - zero_point) * scale."""
    writes: str | None = None
    """For an output, the input whose new value it is."""
    value: Number | None = None
    """For an input that is no tensor, the value that it was traced with."""
    is_tensor: bool = True


class ProgramSummary(Answer):
    format: Format
    method: str | None = None
    inputs: list[End]
    outputs: list[End]
    kernels: list[str]
    """Those that the firmware must link, each once."""
    arena_bytes: int | None = None
    """For a `.tflite`, an estimate of the size that its tensor arena needs."""


class MemoryPart(Answer):
    name: str
    memory: MemoryKind
    bytes: int
    estimated: bool = False
    """The program does not state this figure."""


class MemoryUse(Answer):
    """What a board must hold, apart from the firmware's own code, data and stack."""

    parts: list[MemoryPart]
    board: str | None = None
    capacity: dict[MemoryKind, int] = Field(default_factory=dict)
    """The bytes of each memory that the board has a limit for."""

    def used(self, memory: MemoryKind) -> int:
        return sum(part.bytes for part in self.parts if part.memory == memory)
