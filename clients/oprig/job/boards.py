"""A board is an NPU, Vela's settings for it, and the memory that a program must fit."""

import hashlib
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, StringConstraints

from oprig.job.fields import Count, Name, Request, one_of
from oprig.job.options import Options
from oprig.job.targets import read_target
from oprig.spelling import unknown

Ram = Literal["sram", "dram"]
MemoryKind = Literal[Ram, "flash"]
KIB, MIB = 2**10, 2**20


def _check_npu(text: str) -> str:
    if read_target(text).npu is None:
        raise ValueError("a board's target is an Ethos-U, such as ethos-u55-64")
    return text


class Board(Request):
    name: Name = "the board"
    target: Annotated[str, StringConstraints(max_length=200), AfterValidator(_check_npu)]
    any_size: bool = False
    """A job may name another size of that NPU, as an FVP can be set to any."""
    options: Options = Options()
    """These are Vela's settings. A job's own come first."""
    sram_bytes: Count
    dram_bytes: Count = 0
    flash_bytes: Count | None = None
    """Null means no limit."""
    planned_in: Annotated[Ram, one_of("memory", Ram)] | None = None
    """ExecuTorch's planned buffers lie here. By default, they are beside Vela's scratch."""
    program_section: Annotated[str, StringConstraints(pattern=r"^[\w.]{1,100}$")] | None = None
    """The firmware's linker script puts this section where the NPU can read it."""
    external_section: Annotated[str, StringConstraints(pattern=r"^[\w.]{1,100}$")] | None = None
    """This section is for a program that lies in external flash."""

    @property
    def label(self) -> str:
        """Returns `name` or, for a row without one, a name that differs wherever the row does."""
        if "name" in self.model_fields_set:
            return self.name
        row = self.model_dump_json(exclude_defaults=True)
        return f"board-{hashlib.sha256(row.encode()).hexdigest()[:6]}"

    @property
    def capacity(self) -> dict[MemoryKind, int]:
        ram: dict[MemoryKind, int] = {"sram": self.sram_bytes, "dram": self.dram_bytes}
        return ram if self.flash_bytes is None else ram | {"flash": self.flash_bytes}

    def has(self, target: str) -> bool:
        own, other = read_target(self.target), read_target(target)
        return own.npu == other.npu and (self.any_size or own.macs == other.macs)


def _timing(name: str, clock: int, sram: dict[str, float], flash: dict[str, float]) -> Options:
    """Configures an NPU that works in SRAM, and reads its weights from flash."""
    lines = [f"[System_Config.{name}]", f"core_clock={clock}e6"]
    lines += ["axi0_port=Sram", "axi1_port=OffChipFlash"]
    for area, figures in (("Sram", sram), ("OffChipFlash", flash)):
        lines += [f"{area}_{key}={value}" for key, value in figures.items()]
    return Options(system_config=name, memory_mode="Shared_Sram", vela_ini="\n".join(lines) + "\n")


def _port(scale: float, burst: int, read: int, write: int, **more: int) -> dict[str, float]:
    latencies = {"read_latency": read, "write_latency": write}
    return {"clock_scale": scale, "burst_length": burst, **latencies, **more}


# docs/boards.md has the source of each figure.
WE2 = _timing("Himax_WE2", 400, _port(1.0, 32, 16, 16), _port(0.015625, 32, 64, 64))
ALIF_NPUS = {
    "u85": (
        "ethos-u85-256",
        _timing(
            "Ethos_U85_SRAM_MRAM",
            400,
            _port(1.0, 32, 2, 2, ports_used=2, max_reads=2, max_writes=2),
            _port(0.121, 256, 15, 0, max_reads=1, max_writes=0),
        ),
    ),
    "hp": (
        "ethos-u55-256",
        _timing("RTSS_HP_SRAM_MRAM", 400, _port(0.762, 8, 29, 29), _port(0.121, 16, 60, 60)),
    ),
    "he": (
        "ethos-u55-128",
        _timing("RTSS_HE_SRAM_MRAM", 160, _port(1.0, 8, 13, 13), _port(0.303, 16, 24, 24)),
    ),
}
# Each series' NPUs, the largest first, and its KiB of SRAM and of MRAM.
ALIF_SERIES = {
    "e1c": (["he"], 1536, 1584),
    "e1": (["he"], 2560, 1536),
    "e3": (["hp", "he"], 4096 + 2560, 5632),
    "e5": (["hp", "he"], 4096 + 2560, 5632),
    "e7": (["hp", "he"], 4096 + 2560, 5632),
    "e4": (["u85", "hp", "he"], 4096 + 4096, 5632),
    "e8": (["u85", "hp", "he"], 4096 + 4096, 5632),
}
ROWS = [
    Board(
        name="corstone-300",
        target="ethos-u55-128",
        any_size=True,
        options=Options(memory_mode="Shared_Sram"),
        sram_bytes=2 * MIB,
        dram_bytes=1536 * MIB,
        planned_in="dram",
    ),
    Board(
        name="corstone-320",
        target="ethos-u85-128",
        any_size=True,
        options=Options(memory_mode="Dedicated_Sram_384KB"),
        sram_bytes=4 * MIB,
        dram_bytes=256 * MIB,
        planned_in="dram",
    ),
    Board(
        name="himax-we2",
        target="ethos-u55-64",
        options=WE2,
        sram_bytes=2 * MIB - 0x1F000,
        flash_bytes=14 * MIB,
    ),
    *(
        Board(
            name=f"alif-{series}" + (f"-{npu}" if npu != npus[0] else ""),
            target=ALIF_NPUS[npu][0],
            options=ALIF_NPUS[npu][1],
            sram_bytes=sram * KIB,
            flash_bytes=mram * KIB,
        )
        for series, (npus, sram, mram) in ALIF_SERIES.items()
        for npu in npus
    ),
]
BOARDS = {board.name: board for board in ROWS}


def read_board(value: Any) -> Any:
    """Takes a name from the table, or a row of the user's own."""
    if not isinstance(value, str):
        return value if value is None or isinstance(value, Board) else Board.parse(value)
    if (name := value.strip().lower()) not in BOARDS:
        raise ValueError(f"{unknown('board', value, BOARDS)} (the boards are {', '.join(BOARDS)})")
    return name
