"""Works out a job's clocks, and how fast each of its memories is."""

from dataclasses import dataclass
from typing import Any

from oprig.job.boards import Cpu, MemoryKind
from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig_simulators.ethosu.timing import Memory
from oprig_workers.internals import private
from oprig_workers.messages.stop import Stop
from oprig_workers.targets.vela_settings import checked, kind_of, memory_of

# Vela takes a configuration that names no clock to run at 1 Hz.
STOCK_MHZ = {"ethos-u55": 500, "ethos-u65": 1000, "ethos-u85": 1000}
# Its compiler has this default, where its Python code has 1.
BURST_BYTES = 64


@dataclass(frozen=True)
class System:
    npu_mhz: float
    cpu_mhz: float
    cpu: Cpu
    config: str
    regions: tuple[Memory, ...]
    """The constants, the scratch and the fast scratch lie in these."""

    def npu_ms(self, cycles: float) -> float:
        return cycles / self.npu_mhz / 1000

    def cpu_ms(self, cycles: float) -> float:
        return cycles / self.cpu_mhz / 1000


def system_of(job: Job, settings: Vela) -> System:
    """A board's clocks come first. Without them, both run at that of Vela's configuration."""
    board, npu, config = job.board_row, job.canonical_target.npu, checked(job, settings)
    assert npu is not None
    configured = config.core_clock / 1e6 if config.core_clock > 1 else STOCK_MHZ[npu.name]
    npu_mhz = (board and board.npu_mhz) or configured
    scratch, cache = config.feature_map_storage_mem_area, config.fast_storage_mem_area
    memories = {area: _memory(config, area, kind_of(area)) for area in (scratch, cache)}
    if memory_of(job, settings).constants_in == "sram":
        constants = memories[scratch]
    else:
        area = config.permanent_storage_mem_area
        constants = memories.get(area) or _memory(config, area, kind_of(area))
    return System(
        npu_mhz=npu_mhz,
        cpu_mhz=(board and board.cpu_mhz) or npu_mhz,
        cpu=board.cpu if board else "cortex-m55",
        config=settings.system_config,
        regions=(constants, memories[scratch], memories[cache]),
    )


def _memory(config: Any, area: Any, kind: MemoryKind) -> Memory:
    def whole(key: str, default: int = 1) -> int:
        text = private.system_setting(config, f"{area.name}_{key}", default)
        if not text.strip().isdigit():
            raise Stop("invalid_job", f"{area.name}_{key} in `vela_ini` is no whole number")
        return int(text)

    rate, ports = float(config.memory_bandwidths_per_cycle[area]), max(whole("ports_used"), 1)
    if not 0 < rate < float("inf"):
        raise Stop("invalid_job", f"{area.name}_clock_scale in `vela_ini` must be over 0")
    return Memory(
        name=kind,
        bytes_per_cycle=rate,
        burst_bytes=max(whole("burst_length", BURST_BYTES), 1),
        read_latency=whole("read_latency"),
        write_latency=whole("write_latency"),
        open_reads=max(whole("max_reads"), 1) * ports,
        open_writes=max(whole("max_writes"), 1) * ports,
    )
