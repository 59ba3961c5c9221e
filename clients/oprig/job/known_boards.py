"""Lists the boards that oprig knows. docs/boards.md has the source of each figure."""

from typing import Any

from oprig.errors import InvalidRequest
from oprig.job.boards import Board, Firmware
from oprig.job.micro_kernels import MICRO_KERNELS
from oprig.job.options import Options
from oprig.spelling import unknown

KIB, MIB = 2**10, 2**20
# Where the firmware is the user's own, this much is set aside for a runtime and its drivers.
CODE, DATA = 256 * KIB, 64 * KIB
OWN_FIRMWARE = Firmware(flash_bytes=CODE, sram_bytes=DATA)

Port = dict[str, float]


def _timing(name: str, clock: int, sram: Port, flash: Port) -> Options:
    """Configures an NPU that works in SRAM, and reads its weights from flash."""
    lines = [f"[System_Config.{name}]", f"core_clock={clock}e6"]
    lines += ["axi0_port=Sram", "axi1_port=OffChipFlash"]
    for area, figures in (("Sram", sram), ("OffChipFlash", flash)):
        lines += [f"{area}_{key}={value}" for key, value in figures.items()]
    return Options(system_config=name, memory_mode="Shared_Sram", vela_ini="\n".join(lines) + "\n")


def _port(scale: float, burst: int, read: int, write: int, **more: int) -> Port:
    latencies = {"read_latency": read, "write_latency": write}
    return {"clock_scale": scale, "burst_length": burst, **latencies, **more}


def _ospi(clock: int) -> Port:
    """Converts OpenMV's figures for octal flash, which are for 400 MHz, to another clock."""
    latency = round(108 * clock / 400)
    return _port(round(0.052 * 400 / clock, 4), 16, latency, latency)


def _corstone(name: str, target: str, mode: str, sram: int, dram: int) -> Board:
    return Board(
        name=name,
        target=target,
        any_size=True,
        options=Options(memory_mode=mode),
        sram_bytes=sram * MIB,
        dram_bytes=dram * MIB,
        planned_in="dram",
        program_section="network_model_sec",
    )


# Each NPU's target, the stem of its Vela configurations, its MHz, and its ports to SRAM and MRAM.
ALIF_NPUS: dict[str, tuple[str, str, int, Port, Port]] = {
    "u85": (
        "ethos-u85-256",
        "Ethos_U85_SRAM",
        400,
        _port(1.0, 32, 2, 2, ports_used=2, max_reads=2, max_writes=2),
        _port(0.121, 256, 15, 0, max_reads=1, max_writes=0),
    ),
    "hp": ("ethos-u55-256", "RTSS_HP_SRAM", 400, _port(0.762, 8, 29, 29), _port(0.121, 16, 60, 60)),
    "he": ("ethos-u55-128", "RTSS_HE_SRAM", 160, _port(1.0, 8, 13, 13), _port(0.303, 16, 24, 24)),
}
# Each series' NPUs, the largest first, and the KiB of its SRAM banks, MRAM and kit's OSPI flash.
ALIF_SERIES = {
    "e1c": (["he"], [1536], 1584, 0),
    "e1": (["he"], [2560], 1536, 0),
    "e3": (["hp", "he"], [4096, 2560], 5632, 32 * KIB),
    "e5": (["hp", "he"], [4096, 2560], 5632, 32 * KIB),
    "e7": (["hp", "he"], [4096, 2560], 5632, 32 * KIB),
    "e4": (["u85", "hp", "he"], [8192], 5632, 32 * KIB),
    "e8": (["u85", "hp", "he"], [8192], 5632, 32 * KIB),
}


def _alif(series: str, npu: str) -> Board:
    npus, banks, mram, ospi = ALIF_SERIES[series]
    target, stem, clock, to_sram, to_mram = ALIF_NPUS[npu]
    return Board(
        name=f"alif-{series}" + (f"-{npu}" if npu != npus[0] else ""),
        target=target,
        options=_timing(f"{stem}_MRAM", clock, to_sram, to_mram),
        npu_mhz=clock,
        cpu_mhz=clock,
        sram_bytes=[bank * KIB for bank in banks],
        flash_bytes=mram * KIB,
        external_flash_bytes=ospi * KIB,
        external_options=_timing(f"{stem}_OSPI", clock, to_sram, _ospi(clock)),
        firmware=OWN_FIRMWARE,
        program_section="nn_model",
        external_section="nn_model_ext_flash",
    )


WE2: dict[str, Any] = {
    "target": "ethos-u55-64",
    "options": _timing("Himax_WE2", 400, _port(1.0, 32, 16, 16), _port(0.015625, 32, 64, 64)),
    "npu_mhz": 400,
    "cpu_mhz": 400,
    "sram_bytes": 2 * MIB - 0x1F000,
}
HIMAX_KERNELS = [
    "cortex_m::dequantize_per_tensor.out",
    "cortex_m::quantize_per_tensor.out",
    "cortex_m::quantized_add",
    "cortex_m::quantized_add.out",
]
SEEED_KERNELS = [
    *("BROADCAST_TO", "DEQUANTIZE", "FULLY_CONNECTED", "GATHER", "MAX_POOL_2D", "MUL", "PADV2"),
    *("QUANTIZE", "RESHAPE", "SOFTMAX", "TRANSPOSE"),
]
NOT_IN_OPENMV = {
    *("DYNAMIC_UPDATE_SLICE", "REDUCE_ALL", "REDUCE_MIN", "REVERSE_V2"),
    *("TFLM_DECODE", "TFLite_Detection_PostProcess"),
}
RA8P1_PORT = _port(0.5, 128, 8, 8)
SR110_VMEM = _port(1.0, 64, 4, 4, max_reads=4, max_writes=4)

ROWS = [
    _corstone("corstone-300", "ethos-u55-128", "Shared_Sram", 2, 1536),
    _corstone("corstone-300-u65", "ethos-u65-256", "Dedicated_Sram_384KB", 2, 1536),
    _corstone("corstone-320", "ethos-u85-128", "Dedicated_Sram_384KB", 4, 256),
    Board(
        name="himax-we2",
        **WE2,
        flash_bytes=14 * MIB,
        firmware=Firmware(sram_bytes=DATA, kernels=HIMAX_KERNELS, quantizes_int16=False),
    ),
    Board(
        name="grove-vision-ai-v2",
        **WE2,
        flash_bytes=12 * MIB,
        firmware=Firmware(format="tflite", arena_bytes=1100 * KIB, kernels=SEEED_KERNELS),
    ),
    *(_alif(series, npu) for series, row in ALIF_SERIES.items() for npu in row[0]),
    Board(
        name="openmv-ae3",
        target="ethos-u55-256",
        options=_timing("RTSS_HP_SRAM_OSPI", 400, ALIF_NPUS["hp"][3], _ospi(400)),
        npu_mhz=400,
        cpu_mhz=400,
        sram_bytes=[4 * MIB, 2512 * KIB],
        flash_bytes=24 * MIB,
        firmware=Firmware(
            format="tflite", sram_bytes=DATA, kernels=sorted(MICRO_KERNELS - NOT_IN_OPENMV)
        ),
    ),
    Board(
        name="nxp-imx93",
        target="ethos-u65-256",
        options=Options(system_config="Ethos_U65_High_End", memory_mode="Dedicated_Sram_384KB"),
        npu_mhz=1000,
        cpu_mhz=1700,
        cpu="cortex-a55",
        sram_bytes=384 * KIB,
        dram_bytes=128 * MIB,
    ),
    Board(
        name="renesas-ra8p1",
        target="ethos-u55-256",
        options=_timing("RA8P1", 500, RA8P1_PORT, RA8P1_PORT),
        npu_mhz=500,
        cpu_mhz=1000,
        cpu="cortex-m85",
        sram_bytes=1664 * KIB,
        flash_bytes=MIB,
        external_flash_bytes=64 * MIB,
        external_options=_timing("RA8P1_OSPI", 500, RA8P1_PORT, _ospi(500)),
        firmware=OWN_FIRMWARE,
    ),
    Board(
        name="nuvoton-m55m1",
        target="ethos-u55-256",
        options=Options(system_config="Ethos_U55_High_End_Embedded", memory_mode="Shared_Sram"),
        npu_mhz=220,
        cpu_mhz=220,
        sram_bytes=1344 * KIB,
        flash_bytes=2 * MIB,
        external_flash_bytes=4 * MIB,
        firmware=OWN_FIRMWARE,
    ),
    Board(
        name="synaptics-sr110",
        target="ethos-u55-128",
        options=_timing(
            "sr100_npu_400MHz_tensor_vmem_weights_lpmem",
            400,
            SR110_VMEM,
            _port(0.25, 64, 4, 0, max_reads=4, max_writes=0),
        ),
        npu_mhz=400,
        cpu_mhz=400,
        sram_bytes=1_536_000,
        flash_bytes=1_536_000,
        external_flash_bytes=16 * MIB,
        external_options=_timing(
            "sr100_npu_400MHz_tensor_vmem_weights_flash66MHz",
            400,
            SR110_VMEM,
            _port(0.1675, 64, 64, 0, max_reads=2, max_writes=0),
        ),
    ),
]
BOARDS = {board.name: board for board in ROWS}


def read_board(value: Any) -> Any:
    """Takes a name from the table, or a row of the user's own, which may be `like` one of them."""
    if isinstance(value, str):
        if (name := value.strip().lower()) not in BOARDS:
            raise ValueError(f"{unknown('board', value, BOARDS)} (`oprig boards` lists them)")
        return name
    if isinstance(value, dict) and "like" in value:
        return Board.parse(_over_known(dict(value)))
    return value if value is None or isinstance(value, Board) else Board.parse(value)


def _over_known(row: dict[str, Any]) -> dict[str, Any]:
    like = row.pop("like")
    if not isinstance(like, str):
        raise InvalidRequest.at(("like",), "expected the name of a board")
    known = BOARDS[read_board(like)].to_json()
    del known["name"]
    for part in ("firmware", "options"):
        if isinstance(row.get(part), dict):
            row[part] = known.get(part, {}) | row[part]
    return known | row
