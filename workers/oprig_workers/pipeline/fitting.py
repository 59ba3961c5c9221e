"""Counts a program's memory, and compiles it again where other settings make it fit its board."""

from collections.abc import Callable
from dataclasses import replace

from oprig.job.boards import MemoryKind
from oprig.job.options import Options
from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.protocol.programs import MemoryPart, MemoryUse
from oprig.rules import banks
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.programs.delegates import fast_scratch_of
from oprig_workers.programs.program import BoardMemory, RamPart
from oprig_workers.targets.vela_settings import memory_of, with_options

# Vela takes `arena_cache_size` as an aim, and may go over it.
MOST_AIMS = 2
VELAS_OWN = (banks.SCRATCH, banks.ARENA, banks.FAST_SCRATCH)
SQUEEZED = "Vela's first program was too large for the SRAM, so it was compiled with `{}`."
EXTERNAL = "The program lies in external flash, so it was compiled for the speed of that."


def memory_use(job: Job, under_test: ProgramUnderTest, memory: BoardMemory) -> MemoryUse:
    board, program = job.board_row, under_test.program
    places: dict[str, MemoryKind] = {
        "planned": (board and board.planned_in) or memory.scratch_in,
        "scratch": memory.scratch_in,
        "fast scratch": "sram",
    }
    in_ram = program.ram_parts(taking_turns=job.methods_take_turns)
    parts = [
        MemoryPart(name=name, memory=places[place], bytes=count, estimated=estimated)
        for name, count, place, estimated in (*in_ram, *_fast_scratch(under_test, memory))
        if count
    ]
    # The weights are inside the program, so it is copied whole to where the NPU reads them.
    for kind in dict.fromkeys([memory.constants_in, "flash"]):
        parts.append(MemoryPart(name=banks.PROGRAM, memory=kind, bytes=len(program.data)))
    return banks.place(parts, board)


def _fast_scratch(under_test: ProgramUnderTest, memory: BoardMemory) -> list[RamPart]:
    if under_test.program.format != "pte":
        return []
    if under_test.sources:
        caching = memory.scratch_in != "sram"
        size = max(source.estimates["sram"] for source in under_test.sources.values()) * caching
    else:
        size = fast_scratch_of(under_test.program)
    return [RamPart(banks.FAST_SCRATCH, size, "fast scratch", estimated=True)]


def prepare_to_fit(
    job: Job, prepare: Callable[[Job], ProgramUnderTest]
) -> tuple[Job, ProgramUnderTest]:
    """Returns the job with the options that its program was compiled with in the end.

    A program that fits is left as it is, and so is any setting that the job makes itself.
    """
    under_test, board, own, notes = prepare(job), job.board_row, job.options, []
    if not (board and under_test.program.delegates):
        return job, under_test
    if not (under_test.sources or under_test.vela_report):
        return job, under_test
    use = _use_of(job, under_test)
    is_external = any(part.is_external for part in use.parts)
    if is_external and board.external_options and not own.system_config:
        job = with_options(job, own.over(board.external_options))
        use = _use_of(job, under_test := prepare(job))
        notes.append(EXTERNAL)
    is_free = own.arena_cache_size is None and own.optimise is None
    base, aim, squeezed = job.options, _velas_sram(use), []
    for tries in range(MOST_AIMS + 1) if is_free and aim else ():
        if use.left["sram"] >= 0 or job.options.optimise:
            break
        aim = min(aim, _velas_sram(use)) + use.left["sram"]
        is_aimed = tries < MOST_AIMS and aim > 0
        change = Options(arena_cache_size=aim) if is_aimed else Options(optimise="Size")
        job = with_options(job, change.over(base))
        use = _use_of(job, under_test := prepare(job))
        squeezed = [SQUEEZED.format(f"{name}: {value}") for name, value in change.to_json().items()]
    found = under_test.found + PartialResult(notes=notes + squeezed, recipe=Recipe.of(job))
    return job, replace(under_test, found=found)


def _use_of(job: Job, under_test: ProgramUnderTest) -> MemoryUse:
    assert under_test.vela is not None
    return memory_use(job, under_test, memory_of(job, under_test.vela))


def _velas_sram(use: MemoryUse) -> int:
    return sum(part.bytes for part in use.parts if part.memory == "sram" and part.name in VELAS_OWN)
