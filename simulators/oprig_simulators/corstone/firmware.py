"""Describes a build of ExecuTorch's semihosting runner, and what it was built for."""

import re
from dataclasses import dataclass
from pathlib import Path

from oprig_simulators.corstone.boards import BOARDS, CorstoneBoard
from oprig_simulators.errors import Broken

ELF_NAME = "arm_executor_runner"
# Where in its build directory the ELF lies, which depends on the release and the generator.
ELF_FOLDERS = (
    ".",
    "Release",
    "examples/arm/executor_runner",
    "examples/arm/executor_runner/Release",
)
STOCK_BUILD = "arm_semihosting_executor_runner_"
# Every stock build has these.
STOCK_KERNELS = (
    "quantized_decomposed::quantize_per_tensor.out",
    "quantized_decomposed::dequantize_per_tensor.out",
)

_CACHE_ENTRY = re.compile(r"^(\w+)(?::\w+)?=(.*\S)", re.MULTILINE)
# ExecuTorch 1.5 links the kernels in this list and no other, whatever their namespace.
_KERNELS = "EXECUTORCH_SELECT_OPS_LIST"
# 1.4 links these libraries whole, with or without a list. The ELF has the names that they register.
_LINKED_WHOLE = re.compile(
    rb"((?:quantized_decomposed::|cortex_m::|executorch_prim::|aten::sym_)\w+\.\w+)\0"
)
_POOL = "ET_ARM_BAREMETAL_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE"
_FAST_POOL = "ET_ARM_BAREMETAL_FAST_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE"


@dataclass(frozen=True)
class Firmware:
    elf: Path
    board: CorstoneBoard
    macs: int
    system_config: str
    memory_mode: str
    kernels: frozenset[str]
    scratch_pool: int
    fast_scratch: int

    @property
    def npu(self) -> str:
        return f"{self.board.product}-{self.macs}"

    def has_kernel(self, kernel: str) -> bool:
        return kernel.removesuffix(".default") in self.kernels


def elf_in(build: Path) -> Path | None:
    return next(filter(Path.is_file, (build / folder / ELF_NAME for folder in ELF_FOLDERS)), None)


def read(build: Path, elf: Path) -> Firmware:
    """Asks the build's CMake cache. Without one, the directory must have a stock build's name."""
    cache = build / "CMakeCache.txt"
    entries = _stock_entries(build.name)
    if cache.is_file():
        text = cache.read_text(errors="replace")
        assumed = "" if _KERNELS in text else ",".join(STOCK_KERNELS)
        entries |= {_KERNELS: assumed} | dict(_CACHE_ENTRY.findall(text))
    if entries.get("SEMIHOSTING", "ON").upper() in ("OFF", "0", "FALSE", "NO"):
        raise Broken(f"{build} was not built with --pte=semihosting")
    try:
        product, _, macs = entries["ETHOSU_TARGET_NPU_CONFIG"].rpartition("-")
        mode = entries["MEMORY_MODE"]
        pool, fast_pool = _default_pools(mode)
        kernels = re.findall(r"[\w:.]+", entries[_KERNELS])
        kernels += map(bytes.decode, _LINKED_WHOLE.findall(elf.read_bytes()))
        return Firmware(
            elf=elf,
            board={board.product: board for board in BOARDS}[product],
            macs=int(macs),
            system_config=entries["SYSTEM_CONFIG"],
            memory_mode=mode,
            kernels=frozenset(name.removesuffix(".default") for name in kernels),
            scratch_pool=int(entries.get(_POOL, str(pool)), 0),
            fast_scratch=int(entries.get(_FAST_POOL, str(fast_pool)), 0),
        )
    except (KeyError, ValueError) as error:
        raise Broken(f"{cache} does not say what the firmware is for: {error!r}") from None


def _stock_entries(build_name: str) -> dict[str, str]:
    name = build_name.removeprefix(STOCK_BUILD).removeprefix("portable-ops_")
    for board in BOARDS:
        if board.name == name:
            return {
                "ETHOSU_TARGET_NPU_CONFIG": f"{board.product}-{board.stock_macs}",
                "SYSTEM_CONFIG": board.stock_system_config,
                "MEMORY_MODE": board.stock_memory_mode,
                _KERNELS: ",".join(STOCK_KERNELS),
            }
    return {}


def _default_pools(memory_mode: str) -> tuple[int, int]:
    """Returns the sizes of scratch and fast scratch that the runner's CMakeLists.txt chooses."""
    if dedicated := re.fullmatch(r"Dedicated_Sram(?:_(\d+)([KM])B)?", memory_mode):
        return 64 * 2**20, int(dedicated[1] or 384) * (2**20 if dedicated[2] == "M" else 2**10)
    return 2 * 2**20, 0
