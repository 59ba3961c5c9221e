"""Checks what shows without running a program: its settings, delegation, cycles and memory."""

from collections.abc import Mapping

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.training import LEAVE_TRAINING, normalizing_by_batch
from oprig.protocol.findings import Check, Finding
from oprig.protocol.programs import TITLES
from oprig.protocol.result import Figure, Performance
from oprig.rules import banks, fit
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging.expectations import check_delegation, check_limits, summarize
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.fitting import memory_use
from oprig_workers.programs.program import BoardMemory
from oprig_workers.speed.budgets import check_speed
from oprig_workers.speed.estimate import with_measured

FOREIGN = (
    "The model was not quantized by Arm's quantizer, and Arm's back end takes only the nodes that "
    "this has marked. Quantize it with `{}`, or check the float model."
)
MISALIGNED = (
    "Arm's driver refuses an address that is no multiple of 16, and {}. A tool that rewrote the "
    "file may have done that, so use it as its compiler wrote it"
)
REFUSED = "TFLite Micro does not load it, as its kernel refuses the types or shapes of a {}"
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
    program, use = under_test.program, memory_use(job, under_test, memory)
    figures = {f"{kind}_bytes": use.used(kind) for kind in TITLES} | _velas_cycles(under_test)
    if count:
        figures["scratch_bytes"] = sum(one.bytes for one in use.parts if one.name in banks.IN_ARENA)
    estimated = {name: Figure(value=value, source="estimated") for name, value in figures.items()}
    needs = program.firmware_needs
    findings = [
        *fit.check_firmware(job, program.format, needs.kernels, quantizes_int16=needs.has_int16),
        *(Finding.of("alignment", MISALIGNED.format(what)) for what in needs.misaligned[:1]),
    ]
    if needs.refused:
        findings.append(Finding.of("refused", REFUSED.format(needs.refused)))
    return found + PartialResult(
        memory=use, performance=Performance(**estimated), findings=findings
    )


def check_budgets(job: Job, found: PartialResult, measured: Mapping[str, int]) -> PartialResult:
    """Checks fit and speed. A board's `measured` figures replace the estimates."""
    figures, own = with_measured(found, measured), found.recipe is not None
    performance, expect = figures.performance, job.expect
    too_slow = list(check_speed(expect, performance, figures.speed))
    findings = [
        *too_slow,
        *check_limits(job, performance, found.memory, found.program, compiled_here=own),
    ]
    if found.memory and found.program:
        findings += fit.check_board(job, found.memory, found.program, compiled_here=own)
    is_known = not any(check.cause == "unsupported" for check in too_slow)
    limits = job.board, expect.max_sram_bytes, expect.max_flash_bytes
    done: dict[Check, object] = {
        "fit": found.memory and any(limit is not None for limit in limits),
        "speed": (expect.max_cycles, expect.max_latency_ms) != (None, None) and is_known,
    }
    completed = {check for check in done if done[check]}
    return figures + PartialResult(findings=findings, completed=completed)


def _velas_cycles(under_test: ProgramUnderTest) -> dict[str, int]:
    calls = [under_test.sources.get(call.blob) for call in under_test.program.delegate_calls]
    if calls:
        calls.append(under_test.vela_report)
    cycles = [source.estimates["cycles"] for source in calls if source and source.estimates]
    return {"vela_cycles": sum(cycles)} if cycles else {}
