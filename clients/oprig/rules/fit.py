"""Checks that a program fits its board and its budgets, and says what to try if not."""

from collections.abc import Iterator

from oprig.job.boards import MemoryKind
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.programs import MemoryUse, ProgramSummary

TITLES: dict[MemoryKind, str] = {"sram": "SRAM", "dram": "DRAM", "flash": "flash"}
PROGRAM, PLANNED, SCRATCH, FAST_SCRATCH = "program", "planned buffers", "scratch", "fast scratch"
ARENA, TABLES, OWN_IO = "tensor arena", "interpreter's tables", "inputs and outputs"


def check_board(job: Job, memory: MemoryUse, program: ProgramSummary) -> Iterator[Finding]:
    for kind, most in memory.capacity.items():
        if (used := memory.used(kind)) > most:
            over = f"it needs {used:,} bytes of {TITLES[kind]}, and there are {most:,}"
            way_out = what_to_try(job, kind, memory, program)
            yield Finding("budget", f"the program does not fit {memory.board}: {over}; {way_out}")


def what_to_try(job: Job, kind: MemoryKind, memory: MemoryUse, program: ProgramSummary) -> str:
    parts = sorted((p for p in memory.parts if p.memory == kind), key=lambda part: -part.bytes)
    if not parts:
        return "it has no parts there"
    ways = (way for part in parts for way in _ways(job, part.name, kind, memory, program))
    listed = "; or ".join(dict.fromkeys(ways)) or "a smaller model, or smaller inputs"
    return f"the largest part is the {parts[0].name}, at {parts[0].bytes:,}. Try {listed}"


def _ways(
    job: Job, part: str, kind: MemoryKind, memory: MemoryUse, program: ProgramSummary
) -> Iterator[str]:
    floats = any(end.dtype.startswith("float") for end in (*program.inputs, *program.outputs))
    has_dram = memory.capacity.get("dram", 1) and job.named_target.name[:9] != "ethos-u55"
    if part in (PLANNED, OWN_IO, ARENA) and floats:
        yield "quantized I/O" + ("" if job.program else " (`quantize: {io: quantized}`)")
    if part in (SCRATCH, ARENA) and job.all_options.optimise != "Size":
        yield "compiling with `optimise: Size`, or a smaller `arena_cache_size`"
    if part in (SCRATCH, ARENA, PLANNED) and kind == "sram" and has_dram:
        yield "the memory mode Dedicated_Sram_384KB, which works in DRAM"
    if part == FAST_SCRATCH:
        yield "a memory mode with a smaller cache, or a smaller `arena_cache_size`"
    if kind == "dram" and memory.capacity.get("dram") == 0:
        yield "the memory mode Shared_Sram, which needs no DRAM"
    if part == PROGRAM and kind == "sram":
        yield "the memory mode Shared_Sram, which leaves the weights out of SRAM"
    if part == PROGRAM and kind == "flash":
        yield "a model with fewer weights, or pruned ones, which Vela compresses better"
