"""Vela: its settings for a job, and its estimates."""

import configparser
import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ethosu.vela.architecture_features import CONFIG_FILES_PATH, ArchitectureFeatures
from ethosu.vela.errors import VelaError
from executorch.backends.arm.ethosu import EthosUCompileSpec

from oprig.job.recipe import OWN_INI, STOCK_INI, Vela
from oprig.job.schema import Job
from oprig_simulators import SimulatorError, ethosu
from oprig_simulators.ethosu.memory import MAX_REGION_SIZE
from oprig_workers.internals import private
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.delegates import load_tosa
from oprig_workers.programs.program import Memory, Source

# The scratch pools of the stock Corstone firmware: in SRAM, or in DRAM behind an SRAM cache.
SRAM_POOL = 2 * 2**20
DRAM_POOL = 64 * 2**20
STOCK_CACHE = 384 * 2**10
FUSED = ("TABLE", "CLAMP", "RESCALE")
# Vela's areas of memory, by the figure that each counts towards, as its summary names them.
AREAS = {"sram": ("sram",), "dram": ("dram",), "flash": ("on_chip_flash", "off_chip_flash")}


def memory_of(job: Job) -> Memory:
    npu, settings = job.canonical_target.npu, Vela.of(job)
    assert npu is not None
    board = _checked(job, settings)
    size, mode = int(board.arena_cache_size), settings.memory_mode
    unlimited = size == board.max_address_offset
    pool = SRAM_POOL if unlimited else max(size, SRAM_POOL)
    memory = Memory(settings.system_config, mode, mode, size, pool, 0)
    if board.is_spilling_enabled():
        # Where the mode sets no size, Vela caches whatever it likes.
        cache = DRAM_POOL if unlimited else min(size, MAX_REGION_SIZE)
        return replace(memory, scratch_pool=DRAM_POOL, fast_scratch=cache)
    if job.options.memory_mode is None and mode != npu.memory_mode:
        # The U85's stock firmware has dedicated SRAM, which its stock export leaves unused.
        pool = max(pool, DRAM_POOL)
        return replace(
            memory, memory_mode=npu.memory_mode, scratch_pool=pool, fast_scratch=STOCK_CACHE
        )
    return memory


def _checked(job: Job, settings: Vela) -> Any:
    try:
        if job.options.vela_ini is not None:
            _write_ini(job.options.vela_ini)
        return _architecture(settings.flags)
    except (VelaError, configparser.Error, LookupError, ValueError, RecursionError) as error:
        reason = getattr(error, "data", repr(error))
        raise Stop("invalid_job", f"Vela rejects the options: {reason}") from error


def _architecture(flags: Sequence[str]) -> Any:
    """The board as Vela reads it from these flags."""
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


def compile_spec(job: Job) -> Any:
    settings = Vela.of(job)
    _checked(job, settings)
    return EthosUCompileSpec(
        job.canonical_target.name,
        system_config=settings.system_config,
        memory_mode=settings.memory_mode,
        extra_flags=settings.extra_flags,
        config_ini=settings.config,
    )


@contextmanager
def watch() -> Iterator[dict[bytes, Source]]:
    """Catch each call of Vela: left to itself, each delegate overwrites the last one's files."""
    sources = {}

    def watched(vela_compile: Any, tosa: bytes, flags: list[str], **options: Any) -> Any:
        board = _architecture(flags)
        with TemporaryDirectory(dir=".") as path:
            folder = Path(Path(path).name)
            options["intermediate_path"] = str(folder)
            # The flag only adds a report.
            compiled = vela_compile(tosa, [*flags, "--verbose-performance"], **options)
            blob, graph = bytes(compiled.processed_bytes), bytes(tosa)
            sources[blob] = Source(graph, _estimates(folder, board, blob), _cycles(folder, graph))
        return compiled

    with private.around("vela", watched):
        yield sources


def _estimates(folder: Path, board: Any, blob: bytes) -> dict[str, int]:
    """Cycles, and for each kind of memory the bytes of constants and the bytes of working space."""
    (summary,) = folder.glob("output/*_summary_*.csv")
    (row,) = csv.DictReader(summary.read_text().splitlines())
    figures = {
        "cycles": round(float(row["cycles_total"])),
        "npu_cycles": round(float(row["cycles_npu"])),
    }
    constants, listed_in = len(ethosu.load(blob).constants), board.permanent_storage_mem_area
    for kind, areas in AREAS.items():
        used = round(1024 * sum(float(row[f"{area}_memory_used"]) for area in areas))
        held = min(constants, used) if listed_in.identifier_name() in areas else 0
        figures |= {f"{kind}_constants": held, f"{kind}_working": used - held}
    if _has_only_sram(board):
        figures |= {"sram_constants": figures["flash_constants"], "flash_constants": 0}
    return figures


def _cycles(folder: Path, graph: bytes) -> dict[str, int]:
    """Vela lists a fused operation under its last result, such as the table after a convolution."""
    cycles: Counter[str] = Counter()
    try:
        makers = {
            tensor.name: node for node in load_tosa(graph).main.nodes for tensor in node.outputs
        }
    except SimulatorError:
        return {}
    for table in folder.glob("output/*_per-layer.csv"):
        for row in csv.DictReader(table.read_text().splitlines()):
            operator, node = row["Original Operator"].upper(), makers.get(row["Name"])
            while node and node.operator in FUSED and not operator.startswith(node.operator):
                node = makers.get(node.input.name)
            cycles[node.output.name if node else row["Name"]] += int(row["Op Cycles"])
    return dict(cycles)


def _has_only_sram(board: Any) -> bool:
    """Vela then moves the constants to a port of its own invention, and lists them as flash."""
    return bool(private.configured_constants_port(board) != board.const_mem_area.name)
