"""Describes a program's inputs, outputs, kernels and memory, for every report."""

from oprig.protocol.programs import TITLES, MemoryPart, PortSummary, ProgramSummary
from oprig.protocol.records import JobRecord

BUDGETS = {"max_sram_bytes", "max_flash_bytes"}
# Arm's runner selects this prim op only by a name with its overload.
FULL_NAMES = {"executorch_prim::et_view": "executorch_prim::et_view.default"}


def program_details(job: JobRecord) -> list[str]:
    if not (job.result and _is_for_a_board(job)):
        return []
    lines, memory, program = [], job.result.memory, job.result.program
    if program:
        lines += [f"input {n}: {describe_port(port)}" for n, port in enumerate(program.inputs)]
        lines += [f"output {n}: {describe_port(port)}" for n, port in enumerate(program.outputs)]
        lines += [f"kernels to link: {kernels_to_link(program)}"]
        if program.arena_bytes:
            lines.append(f"tensor arena: {program.arena_bytes:,} bytes")
    for kind in TITLES:
        parts = [part for part in memory.parts if part.memory == kind] if memory else []
        if memory and any(part.bytes for part in parts):
            lines.append(f"in {memory.title_of(kind)}: {', '.join(map(_describe_part, parts))}")
    return lines


def _describe_part(part: MemoryPart) -> str:
    remarks = ", ".join(filter(None, ["estimated" if part.estimated else None, part.bank]))
    return f"{part.name} {part.bytes:,}" + (f" ({remarks})" if remarks else "")


def describe_port(port: PortSummary) -> str:
    if not port.is_tensor:
        return f"the {port.dtype} {port.value}"
    order = {"contiguous": "", "other": f", dim order {port.dim_order}"}
    steps = f", scale {port.scale:.9g}, zero point {port.zero_point}" if port.scale else ""
    return f"{port.dtype}{port.shape}{order.get(port.layout, ', channels-last')}{steps}"


def selected_kernels(program: ProgramSummary) -> list[str]:
    return [FULL_NAMES.get(kernel, kernel) for kernel in program.kernels]


def kernels_to_link(program: ProgramSummary) -> str:
    """Writes them as the runtime's build takes them."""
    kernels = selected_kernels(program)
    if kernels and program.format == "pte":
        return f'-DEXECUTORCH_SELECT_OPS_LIST="{",".join(kernels)}"'
    return ", ".join(kernels) or "none"


def _is_for_a_board(job: JobRecord) -> bool:
    """A suite of ops would drown in these lines."""
    fields, quantize = job.job, job.job.get("quantize")
    # A stored job may be damaged.
    expect = fields.get("expect")
    asked = fields.get("board") or (isinstance(expect, dict) and BUDGETS & expect.keys())
    integers = isinstance(quantize, dict) and quantize.get("io") == "quantized"
    return bool(asked or integers or fields.get("program") or job.cause == "budget")
