"""What every report says of a job's program: its ends, its kernels and its memory."""

from oprig.job.boards import MemoryKind
from oprig.protocol.programs import End, MemoryUse, ProgramSummary
from oprig.protocol.records import JobRecord
from oprig.rules.fit import TITLES

BUDGETS = {"max_sram_bytes", "max_flash_bytes"}
# These are in every build of ExecuTorch.
ALWAYS_LINKED = "executorch_prim::"


def describe_fit(job: JobRecord) -> str:
    memory = job.result.memory if job.result else None
    if not (memory and _is_for_a_board(job)):
        return ""
    return ", ".join(f"{TITLES[kind]} {total}" for kind, total in _totals(memory).items())


def program_details(job: JobRecord) -> list[str]:
    if not (job.result and _is_for_a_board(job)):
        return []
    lines, memory, program = [], job.result.memory, job.result.program
    if program:
        lines += [f"input {n}: {describe_end(end)}" for n, end in enumerate(program.inputs)]
        lines += [f"output {n}: {describe_end(end)}" for n, end in enumerate(program.outputs)]
        lines += [f"kernels to link: {kernels_to_link(program)}"]
        if program.arena_bytes:
            lines.append(f"tensor arena: about {program.arena_bytes:,} bytes")
    for kind, total in _totals(memory).items() if memory else ():
        assert memory is not None
        parts = (part for part in memory.parts if part.memory == kind)
        listed = (f"{p.name} {p.bytes:,}" + " (estimated)" * p.estimated for p in parts)
        lines.append(f"{TITLES[kind]}: {total} bytes: {', '.join(listed)}")
    return lines


def describe_end(end: End) -> str:
    if not end.is_tensor:
        return f"the {end.dtype} {end.value}"
    order = {"contiguous": "", "other": f", dim order {end.dim_order}"}
    steps = f", scale {end.scale:.9g}, zero point {end.zero_point}" if end.scale else ""
    return f"{end.dtype}{end.shape}{order.get(end.layout, ', channels-last')}{steps}"


def kernels_to_link(program: ProgramSummary) -> str:
    """As the runtime's build takes them."""
    kernels = [kernel for kernel in program.kernels if not kernel.startswith(ALWAYS_LINKED)]
    if kernels and program.format == "pte":
        return f'-DEXECUTORCH_SELECT_OPS_LIST="{",".join(kernels)}"'
    return ", ".join(kernels) or "none"


def _totals(memory: MemoryUse) -> dict[MemoryKind, str]:
    room = {kind: f" of {most:,}" for kind, most in memory.capacity.items()}
    return {k: f"{memory.used(k):,}{room.get(k, '')}" for k in TITLES if memory.used(k)}


def _is_for_a_board(job: JobRecord) -> bool:
    """A suite of ops would drown in these lines."""
    fields, quantize = job.job, job.job.get("quantize")
    # A stored job may be damaged.
    expect = fields.get("expect")
    asked = fields.get("board") or (isinstance(expect, dict) and BUDGETS & expect.keys())
    integers = isinstance(quantize, dict) and quantize.get("io") == "quantized"
    return bool(asked or integers or fields.get("program") or job.cause == "budget")
