"""Checks a job's settings for Vela, and derives the board's memory from them."""

import configparser
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from ethosu.vela.architecture_features import CONFIG_FILES_PATH, ArchitectureFeatures
from ethosu.vela.errors import VelaError

from oprig.job.boards import MemoryKind
from oprig.job.options import STOCK_SECTIONS, Options
from oprig.job.recipe import OWN_INI, STOCK_INI, Vela
from oprig.job.schema import Job
from oprig.job.targets import NPUS, Npu
from oprig_simulators.ethosu.memory import MAX_REGION_SIZE
from oprig_workers.internals import private
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import BoardMemory

# The scratch pools of the stock Corstone firmware: in SRAM, or in DRAM behind an SRAM cache.
SRAM_POOL = 2 * 2**20
DRAM_POOL = 64 * 2**20
STOCK_CACHE = 384 * 2**10
WITH_FLASH = {
    "ethos-u55": "Ethos_U55_High_End_Embedded",
    "ethos-u65": "Ethos_U65_Embedded",
    "ethos-u85": "Ethos_U85_SYS_Flash_High",
}
# Vela has no such configuration for the U55, and takes any for any NPU.
WITH_DRAM = {name: npu.system_config for name, npu in NPUS.items()} | {
    "ethos-u55": "Ethos_U65_High_End"
}
AREAS: dict[str, MemoryKind] = {"sram": "sram", "dram": "dram"}


def as_compiled(npu: Npu, flags: Sequence[str], fast_scratch: int) -> Options:
    """Infers a compiled program's settings. A vendor's names say nothing, but its cache does."""
    given = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
    config, mode = given.get("--system-config"), given.get("--memory-mode")
    if mode not in STOCK_SECTIONS["Memory_Mode"]:
        config, mode = None, "Dedicated_Sram" if fast_scratch else "Shared_Sram"
    if config not in STOCK_SECTIONS["System_Config"]:
        config = (WITH_DRAM if str(mode).startswith("Dedicated") else WITH_FLASH)[npu.name]
    return Options(system_config=config, memory_mode=mode, arena_cache_size=fast_scratch or None)


def with_options(job: Job, options: Options) -> Job:
    """A copy would keep what the job has worked out from its old options."""
    fields = {name: getattr(job, name) for name in job.model_fields_set} | {"options": options}
    return Job.model_construct(None, **cast(dict[str, Any], fields))


def memory_of(job: Job, settings: Vela) -> BoardMemory:
    npu = job.canonical_target.npu
    assert npu is not None
    board = checked(job, settings)
    size, mode = int(board.arena_cache_size), settings.memory_mode
    unlimited = size == board.max_address_offset
    pool = SRAM_POOL if unlimited else max(size, SRAM_POOL)
    # With only SRAM, Vela moves the constants to a port of its own invention, and calls that flash.
    only_sram = private.configured_constants_port(board) != board.const_mem_area.name
    constants_in = "sram" if only_sram else kind_of(board.permanent_storage_mem_area)
    scratch_in = kind_of(board.feature_map_storage_mem_area)
    memory = BoardMemory(
        settings.system_config, mode, mode, size, pool, 0, constants_in, scratch_in
    )
    if board.is_spilling_enabled():
        # Where the mode sets no size, Vela caches whatever it likes.
        cache = DRAM_POOL if unlimited else min(size, MAX_REGION_SIZE)
        return replace(memory, scratch_pool=DRAM_POOL, fast_scratch=cache)
    if job.all_options.memory_mode is None and npu.memory_mode.startswith("Dedicated"):
        # The U85's stock firmware has dedicated SRAM, which its stock export leaves unused.
        pool = max(pool, DRAM_POOL)
        return replace(
            memory, memory_mode=npu.memory_mode, scratch_pool=pool, fast_scratch=STOCK_CACHE
        )
    return memory


def kind_of(area: Any) -> MemoryKind:
    return AREAS.get(area.identifier_name(), "flash")


def checked(job: Job, settings: Vela) -> Any:
    """Returns Vela's own view of the board, and writes the job's configuration file."""
    try:
        if job.all_options.vela_ini is not None:
            _write_ini(job.all_options.vela_ini)
        return _architecture(settings.flags)
    except (VelaError, configparser.Error, LookupError, ValueError, RecursionError) as error:
        reason = getattr(error, "data", repr(error))
        raise Stop("invalid_job", f"Vela rejects the options: {reason}") from error


def _architecture(flags: Sequence[str]) -> Any:
    """Returns the board as Vela reads it from these flags."""
    own = Path(OWN_INI).read_bytes() if f"--config={OWN_INI}" in flags else None
    return _read_board(tuple(flags), own)


@lru_cache(64)
def _read_board(flags: tuple[str, ...], _own_ini: bytes | None) -> Any:
    """Every job's own ini has the same name, so its text is a part of the key."""
    given = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
    config, size = given["--config"], given.get("--arena-cache-size")
    return ArchitectureFeatures(
        vela_config_files=[str(Path(CONFIG_FILES_PATH, config)) if config == STOCK_INI else config],
        accelerator_config=given["--accelerator-config"],
        system_config=given["--system-config"],
        memory_mode=given["--memory-mode"],
        max_blockdep=ArchitectureFeatures.MAX_BLOCKDEP,
        verbose_config=False,
        arena_cache_size=None if size is None else int(size),
    )


def _write_ini(own: str) -> None:
    """A vendor's sections may inherit from Vela's, and a job may name one of each."""
    theirs, merged = configparser.RawConfigParser(), configparser.RawConfigParser()
    for parser in (theirs, merged):
        # Vela's own parser minds the case of keys.
        parser.optionxform = str  # type: ignore[assignment, method-assign]
    theirs.read_string(own)
    merged.read(Path(CONFIG_FILES_PATH, STOCK_INI))
    for section in theirs.sections():
        merged[section] = theirs[section]
    with Path(OWN_INI).open("w", encoding="utf-8") as file:
        merged.write(file, space_around_delimiters=False)
