"""Checks what shows without running a program: its settings, delegation, cycles and memory."""

from collections.abc import Mapping

from oprig.job.boards import MemoryKind
from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.training import LEAVE_TRAINING, normalizing_by_batch
from oprig.protocol.findings import Check
from oprig.protocol.programs import MemoryPart, MemoryUse
from oprig.protocol.result import Figure, Performance
from oprig.rules import fit
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging.expectations import check_delegation, check_limits, summarize
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.programs.delegates import fast_scratch_of
from oprig_workers.programs.program import BoardMemory, RamPart

FOREIGN = (
    "The model was not quantized by Arm's quantizer, and Arm's back end takes only the nodes that "
    "this has marked. Quantize it with `{}`, or check the float model."
)
TRAINING = (
    "The model is in training mode, so `{}` normalizes by each input's own statistics, and changes "
    "its running ones. Unless you mean that, {}."
)


def describe_job(job: Job) -> PartialResult:
    target = job.canonical_target
    unused = sorted(job.options.model_fields_set - set(target.backend.options))
    notes = [*job.notes, *(f"options.{name} has no effect on {target.name}." for name in unused)]
    has_floats = (job.reference or job.quantize) if job.program else not job.is_already_quantized
    for name in () if has_floats else ("frobenius", "cosine"):
        if name in job.tolerance.model_fields_set and getattr(job.tolerance, name) is not None:
            notes.append(f"tolerance.{name} has no effect, as there is no float model.")
    if target.backend.quantizer and job.is_already_quantized and not job.plan.marks:
        notes.append(FOREIGN.format(target.backend.quantizer.partition(":")[2]))
    if job.graph and (norm := next(normalizing_by_batch(job.plan), None)):
        notes.append(TRAINING.format(job.plan.modules.get(norm, norm), LEAVE_TRAINING))
    return PartialResult(
        notes=[target.note, *notes] if target.note else notes,
        recipe=None if job.program or job.out else Recipe.of(job),
    )


def inspect_program(
    job: Job, under_test: ProgramUnderTest, memory: BoardMemory | None
) -> PartialResult:
    count, given = len(under_test.program.delegates), job.program and not under_test.vela_report
    found = PartialResult(
        delegation=summarize(count, under_test.host_ops),
        findings=list(check_delegation(job, count, under_test.host_ops, elsewhere=bool(given))),
    )
    if memory is None:
        return found
    ram_parts = [*under_test.program.ram_parts, *_fast_scratch(under_test, memory)]
    use = _memory_use(job, len(under_test.program.data), ram_parts, memory)
    figures = {f"{kind}_bytes": use.used(kind) for kind in fit.TITLES} | _cycles(under_test)
    if count:
        figures["scratch_bytes"] = sum(one.bytes for one in ram_parts if one.place == "scratch")
    estimated = {name: Figure(value=value, source="estimated") for name, value in figures.items()}
    return found + PartialResult(memory=use, performance=Performance(**estimated))


def check_budgets(job: Job, found: PartialResult, measured: Mapping[str, int]) -> PartialResult:
    """Checks fit and speed. A board's `measured` figures replace the estimates."""
    figures = {name: Figure(value=value, source="measured") for name, value in measured.items()}
    performance = found.performance
    if figures:
        performance = (performance or Performance()).model_copy(update=figures)
    findings = list(check_limits(job, performance, found.memory, found.program))
    if found.memory and found.program:
        findings += fit.check_board(job, found.memory, found.program)
    expect, known = job.expect, performance or Performance()
    limits = job.board, expect.max_sram_bytes, expect.max_flash_bytes
    done: dict[Check, object] = {
        "fit": found.memory and any(limit is not None for limit in limits),
        "speed": known.cycles and expect.max_cycles is not None,
    }
    completed = {check for check in done if done[check]}
    return PartialResult(performance=performance, findings=findings, completed=completed)


def _fast_scratch(under_test: ProgramUnderTest, memory: BoardMemory) -> list[RamPart]:
    if under_test.program.format != "pte":
        return []
    if under_test.sources:
        caching = memory.scratch_in != "sram"
        size = max(source.estimates["sram"] for source in under_test.sources.values()) * caching
    else:
        size = fast_scratch_of(under_test.program)
    return [RamPart(fit.FAST_SCRATCH, size, "fast scratch", estimated=True)]


def _memory_use(job: Job, size: int, ram_parts: list[RamPart], memory: BoardMemory) -> MemoryUse:
    board = job.board_row
    places: dict[str, MemoryKind] = {
        "planned": (board and board.planned_in) or memory.scratch_in,
        "scratch": memory.scratch_in,
        "fast scratch": "sram",
    }
    parts = [
        MemoryPart(name=name, memory=places[place], bytes=count, estimated=estimated)
        for name, count, place, estimated in ram_parts
        if count
    ]
    # The weights are inside the program, so it is copied whole to where the NPU reads them.
    for kind in dict.fromkeys([memory.constants_in, "flash"]):
        parts.append(MemoryPart(name=fit.PROGRAM, memory=kind, bytes=size))
    named = {"board": board.name, "capacity": board.capacity} if board else {}
    return MemoryUse(parts=parts, **named)


def _cycles(under_test: ProgramUnderTest) -> dict[str, int]:
    calls = [under_test.sources.get(call.blob) for call in under_test.program.delegate_calls]
    if calls:
        calls.append(under_test.vela_report)
    estimates = [source.estimates for source in calls if source and source.estimates]
    names = ("cycles", "npu_cycles") if estimates else ()
    return {name: sum(each[name] for each in estimates) for name in names}
