"""Checks that a program loads on its board and within its budgets, and says what to try if not."""

from collections.abc import Iterator, Sequence

from oprig.job.boards import MemoryKind
from oprig.job.change import Candidate
from oprig.job.micro_kernels import MICRO_KERNELS
from oprig.job.programs import Format
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.programs import MemoryPart, MemoryUse, ProgramSummary
from oprig.rules.banks import (
    ARENA,
    FAST_SCRATCH,
    FIXED_ARENA,
    OTHER_METHODS,
    OWN_IO,
    PLANNED,
    PROGRAM,
    SCRATCH,
)

RUNTIMES = {"pte": "ExecuTorch", "tflite": "TFLite Micro"}
# Every build of ExecuTorch has these.
PRIM_OPS = ("executorch_prim::", "aten::sym_", "aten::_local_scalar_dense")
QUANTIZED_IO = "quantized I/O (`quantize: {io: quantized}`)"


def lacking_kernels(job: Job, kind: Format, kernels: Sequence[str]) -> list[str]:
    """Unless the firmware lists its kernels, it may have any custom op."""
    own, used = job.firmware.kernels_for(kind), dict.fromkeys(kernels)
    if own is None:
        builtin = (name for name in used if kind == "tflite" and name.isupper())
        return [name for name in builtin if name not in MICRO_KERNELS]
    own = {name.removesuffix(".default") for name in own}
    return [
        name
        for name in used
        if name.removesuffix(".default") not in own and not name.startswith(PRIM_OPS)
    ]


def check_firmware(
    job: Job, kind: Format, kernels: Sequence[str], *, quantizes_int16: bool
) -> Iterator[Finding]:
    firmware, board = job.firmware, job.board_row
    whose = f"the firmware of {board.name}" if board else ""
    own = "For other firmware, give a board of your own, with its `firmware`"
    if firmware.format not in (None, kind):
        yield Finding.of("kernel", f"{whose} has no {RUNTIMES[kind]}, and loads no .{kind}. {own}")
    elif lacking := ", ".join(lacking_kernels(job, kind, kernels)):
        if firmware.kernels_for(kind) is None:
            why = "TFLite Micro has no kernel for {}; take that out of the model, and compute it"
            yield Finding.of("kernel", f"{why.format(lacking)} in the application")
        else:
            yield Finding.of("kernel", f"{whose} has no kernel for {lacking}. {own}")
    elif quantizes_int16 and not firmware.quantizes_int16:
        way_out = "a program with quantized I/O" if job.program else QUANTIZED_IO
        yield Finding.of("kernel", f"{whose} quantizes only to int8; try {way_out}. {own}")


def check_board(
    job: Job, memory: MemoryUse, program: ProgramSummary, *, compiled_here: bool
) -> Iterator[Finding]:
    for kind, left in memory.left.items():
        if left < 0:
            way_out = what_to_try(job, kind, memory, program, compiled_here=compiled_here)
            over = _describe_shortfall(job, kind, memory)
            yield Finding("budget", f"the program does not fit {memory.board}: {over}; {way_out}")


def _describe_shortfall(job: Job, kind: MemoryKind, memory: MemoryUse) -> str:
    used, board = memory.used(kind), job.board_row
    in_arena = sum(p.bytes for p in memory.parts if (p.memory, p.bank) == (kind, FIXED_ARENA))
    if in_arena > (fixed := job.firmware.arena_bytes or 0):
        return f"it needs an arena of {in_arena:,} bytes, and the firmware's has {fixed:,}"
    needs = f"it needs {used:,} bytes of {memory.title_of(kind)}"
    if used > memory.capacity[kind] or board is None:
        return f"{needs}, and there are {memory.capacity[kind]:,}"
    banks = " and ".join(f"{size:,}" for size in board.sram_banks)
    return f"{needs}, but no part can span two banks, and those have {banks}"


def what_to_try(
    job: Job, kind: MemoryKind, memory: MemoryUse, program: ProgramSummary, *, compiled_here: bool
) -> str:
    if not (parts := _largest_first(memory, kind)):
        return "it has no parts there"
    ways = (way.summary for way in ways_to_fit(job, kind, memory, program, compiled_here))
    listed = "; or ".join(dict.fromkeys(ways)) or "a smaller model, or smaller inputs"
    return f"the largest part is the {parts[0].name}, at {parts[0].bytes:,}. Try {listed}"


def ways_to_fit(
    job: Job, kind: MemoryKind, memory: MemoryUse, program: ProgramSummary, compiled_here: bool
) -> Iterator[Candidate]:
    """Each summary follows the word "try". A way that is not in the job's hands has no fields."""
    floats = any(end.dtype.startswith("float") for end in (*program.inputs, *program.outputs))
    for part in (part.name for part in _largest_first(memory, kind)):
        if part == OTHER_METHODS:
            summary = "`methods_take_turns: true`, if your firmware loads one at a time"
            yield Candidate(summary, {"methods_take_turns": True})
        if part in (PLANNED, OWN_IO, ARENA) and floats:
            yield quantized_io(job)
        if compiled_here:
            yield from _settings(job, part, kind, memory)
        elif part in (SCRATCH, ARENA, FAST_SCRATCH):
            yield Candidate("the model from before Vela, which oprig compiles to fit a board", {})
        if part == PROGRAM and kind == "flash":
            summary = "a model with fewer weights, or pruned ones, which Vela compresses better"
            yield Candidate(summary, {})


def quantized_io(job: Job) -> Candidate:
    if job.program:
        return Candidate("exporting it with quantized I/O", {})
    return Candidate(QUANTIZED_IO, {"quantize": {"io": "quantized"}} if job.is_quantized else {})


def _largest_first(memory: MemoryUse, kind: MemoryKind) -> list[MemoryPart]:
    return sorted((p for p in memory.parts if p.memory == kind), key=lambda part: -part.bytes)


def _settings(job: Job, part: str, kind: MemoryKind, memory: MemoryUse) -> Iterator[Candidate]:
    def in_mode(mode: str, why: str) -> Candidate:
        return Candidate(f"the memory mode {mode}, which {why}", {"options": {"memory_mode": mode}})

    has_dram = memory.capacity.get("dram", 1) and job.named_target.name[:9] != "ethos-u55"
    if part in (SCRATCH, ARENA) and job.all_options.optimise != "Size":
        summary = "compiling with `optimise: Size`, or a smaller `arena_cache_size`"
        yield Candidate(summary, {"options": {"optimise": "Size"}})
    if part in (SCRATCH, ARENA, PLANNED) and kind == "sram" and has_dram:
        yield in_mode("Dedicated_Sram_384KB", "works in DRAM")
    if part == FAST_SCRATCH:
        yield Candidate("a memory mode with a smaller cache, or a smaller `arena_cache_size`", {})
    if kind == "dram" and memory.capacity.get("dram") == 0:
        yield in_mode("Shared_Sram", "needs no DRAM")
    if part == PROGRAM and kind == "sram":
        yield in_mode("Shared_Sram", "leaves the weights out of SRAM")
