"""A board is an NPU, Vela's settings for it, its memory, and the firmware that loads a program."""

import hashlib
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from oprig.job.fields import Count, Name, Request, one_of
from oprig.job.options import Options
from oprig.job.programs import Format
from oprig.job.targets import read_target

Ram = Literal["sram", "dram"]
MemoryKind = Literal[Ram, "flash"]
Section = Annotated[str, StringConstraints(pattern=r"^[\w.]+$", max_length=100)]
Cpu = Literal["cortex-m55", "cortex-m85", "cortex-a55"]
Mhz = Annotated[float, Field(ge=1, le=10_000, allow_inf_nan=False)]
MOST_BANKS = 4


def _check_npu(text: str) -> str:
    if read_target(text).npu is None:
        raise ValueError("a board's target is an Ethos-U, such as ethos-u55-64")
    return text


def _check_banks(value: Any) -> Any:
    banks = value if isinstance(value, list) else [value]
    if not (0 < len(banks) <= MOST_BANKS and all(type(n) is int and n >= 0 for n in banks)):
        raise ValueError(f"expected a number of bytes, or one for each of up to {MOST_BANKS} banks")
    return value


class Firmware(Request):
    format: Annotated[Format, one_of("format", Format)] | None = None
    """It loads only such programs. By default it has either runtime."""
    sram_bytes: Count = 0
    """Its own data takes this much of the first bank."""
    flash_bytes: Count = 0
    """Its code takes this much of the internal flash."""
    arena_bytes: Count | None = None
    """Its tensor arena, or its pool for a `.pte`'s scratch, has this fixed size."""
    kernels: Annotated[list[Name], Field(max_length=1000)] | None = None
    """It has only these. A runtime of which it names none has all of its own."""
    quantizes_int16: bool = True
    """Its `cortex_m::` kernels take 16-bit integers. Those of ExecuTorch 1.0 do not."""

    def kernels_for(self, kind: Format) -> set[str] | None:
        """An ExecuTorch kernel has a namespace. An empty list leaves neither runtime a kernel."""
        own = {name for name in self.kernels or () if ("::" in name) == (kind == "pte")}
        return own if own or self.kernels == [] else None


class Board(Request):
    name: Name = "the board"
    target: Annotated[str, StringConstraints(max_length=200), AfterValidator(_check_npu)]
    any_size: bool = False
    """A job may name another size of that NPU, as an FVP can be set to any."""
    options: Options = Options()
    """These are Vela's settings. A job's own come first."""
    npu_mhz: Mhz | None = None
    """By default, the NPU runs at the `core_clock` of Vela's system configuration."""
    cpu_mhz: Mhz | None = None
    """By default, the CPU has the NPU's clock."""
    cpu: Annotated[Cpu, one_of("CPU", Cpu)] = "cortex-m55"
    sram_bytes: Annotated[Count | list[Count], BeforeValidator(_check_banks)]
    """A list has the size of each bank. No part of a program can span two."""
    dram_bytes: Count = 0
    flash_bytes: Count | None = None
    """Null means no limit."""
    external_flash_bytes: Count = 0
    """A program that is too large for the internal flash goes here."""
    external_options: Options | None = None
    """Vela's settings are then these."""
    firmware: Firmware = Firmware()
    planned_in: Annotated[Ram, one_of("memory", Ram)] | None = None
    """ExecuTorch's planned buffers lie here. By default, they are beside Vela's scratch."""
    program_section: Section | None = None
    """The firmware's linker script puts this section where the NPU can read it."""
    external_section: Section | None = None
    """This section is for a program that lies in external flash."""

    @property
    def label(self) -> str:
        """Returns `name` or, for a row without one, a name that differs wherever the row does."""
        if "name" in self.model_fields_set:
            return self.name
        row = self.model_dump_json(exclude_defaults=True)
        return f"board-{hashlib.sha256(row.encode()).hexdigest()[:6]}"

    @property
    def sram_banks(self) -> list[int]:
        return self.sram_bytes if isinstance(self.sram_bytes, list) else [self.sram_bytes]

    def has(self, target: str) -> bool:
        own, other = read_target(self.target), read_target(target)
        return own.npu == other.npu and (self.any_size or own.macs == other.macs)
