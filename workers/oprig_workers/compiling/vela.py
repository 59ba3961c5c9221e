"""Vela: its settings for a job, and its estimates."""

import configparser
import csv
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from ethosu.vela.architecture_features import CONFIG_FILES_PATH, ArchitectureFeatures
from ethosu.vela.errors import VelaError
from executorch.backends.arm.ethosu import EthosUCompileSpec

from oprig.job import Job
from oprig_workers.compiling.build import Source
from oprig_workers.draft import Stop

STOCK_INI = "Arm/vela.ini"
OWN_INI = "./vela.ini"
# The scratch pools of the stock Corstone firmware: in SRAM, or in DRAM behind an SRAM cache.
SRAM_POOL = 2 * 2**20
DRAM_POOL = 64 * 2**20


@dataclass(frozen=True)
class Memory:
    """The memory of the board that a job is compiled for."""

    system_config: str
    memory_mode: str
    arena_cache_size: int
    scratch_pool: int
    fast_scratch: int


def memory_of(job: Job) -> Memory:
    target, options = job.canonical_target, job.options
    assert target.npu is not None
    system_config = options.system_config or target.npu.system_config
    memory_mode = options.memory_mode or target.npu.memory_mode
    try:
        board = ArchitectureFeatures(
            vela_config_files=[str(_write_ini(options.vela_ini))],
            accelerator_config=target.name,
            system_config=system_config,
            memory_mode=memory_mode,
            max_blockdep=ArchitectureFeatures.MAX_BLOCKDEP,
            verbose_config=False,
            arena_cache_size=options.arena_cache_size,
        )
    except (VelaError, configparser.Error, LookupError, ValueError, RecursionError) as error:
        reason = getattr(error, "data", repr(error))
        raise Stop("invalid_job", f"Vela rejects the options: {reason}") from error
    size = int(board.arena_cache_size)
    if board.is_spilling_enabled():
        return Memory(system_config, memory_mode, size, DRAM_POOL, size)
    if options.arena_cache_size is None and size == board.max_address_offset:
        size = SRAM_POOL
    return Memory(system_config, memory_mode, size, max(size, SRAM_POOL), 0)


def _write_ini(own: str | None) -> Path:
    """A vendor's sections may inherit from Vela's, and a job may name one of each."""
    stock = Path(CONFIG_FILES_PATH, STOCK_INI)
    if own is None:
        return stock
    theirs, merged = configparser.RawConfigParser(), configparser.RawConfigParser()
    for parser in (theirs, merged):
        # Vela's own parser minds the case of keys.
        parser.optionxform = str  # type: ignore[assignment, method-assign]
    theirs.read_string(own)
    merged.read(stock)
    for section in theirs.sections():
        merged[section] = theirs[section]
    with Path(OWN_INI).open("w", encoding="utf-8") as file:
        merged.write(file, space_around_delimiters=False)
    return Path(OWN_INI)


def compile_spec(job: Job) -> Any:
    memory = memory_of(job)
    flags = [f"--arena-cache-size={memory.arena_cache_size}"]
    flags += [f"--optimise={job.options.optimise}"] if job.options.optimise else []
    return EthosUCompileSpec(
        job.canonical_target.name,
        system_config=memory.system_config,
        memory_mode=memory.memory_mode,
        extra_flags=flags,
        config_ini=STOCK_INI if job.options.vela_ini is None else OWN_INI,
    )


@contextmanager
def watch() -> Iterator[dict[bytes, Source]]:
    """Catch each call of Vela: left to itself, each delegate overwrites the last one's files."""
    backend = importlib.import_module("executorch.backends.arm.ethosu.backend")
    vela_compile, sources = backend.vela_compile, {}

    def watched(tosa: bytes, flags: list[str], **options: Any) -> Any:
        with TemporaryDirectory(dir=".") as path:
            folder = Path(Path(path).name)
            compiled = vela_compile(tosa, flags, **options | {"intermediate_path": str(folder)})
            sources[bytes(compiled.processed_bytes)] = Source(bytes(tosa), _estimates(folder))
        return compiled

    with mock.patch.object(backend, "vela_compile", watched):
        yield sources


def _estimates(folder: Path) -> dict[str, int]:
    (summary,) = folder.glob("output/*_summary_*.csv")
    (row,) = csv.DictReader(summary.read_text().splitlines())

    def used(*areas: str) -> int:
        return round(1024 * sum(float(row[f"{area}_memory_used"]) for area in areas))

    return {
        "cycles": round(float(row["cycles_total"])),
        "npu_cycles": round(float(row["cycles_npu"])),
        "sram_bytes": used("sram"),
        "dram_bytes": used("dram"),
        "flash_bytes": used("on_chip_flash", "off_chip_flash"),
    }
