"""What can be told from a program without running it: its delegation, cycles and memory."""

from collections.abc import Mapping

from oprig.job.boards import MemoryKind
from oprig.job.schema import Job
from oprig.protocol.findings import Check
from oprig.protocol.programs import MemoryPart, MemoryUse
from oprig.protocol.result import Figure, Performance
from oprig.rules import fit
from oprig_workers.judging.expectations import check_budgets, check_delegation, summarize
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.subject import Subject
from oprig_workers.programs.delegates import fast_scratch_of
from oprig_workers.programs.program import Holding, Memory


def inspect(job: Job, subject: Subject, memory: Memory | None) -> Facts:
    count, given = len(subject.program.delegates), job.program and not subject.whole
    facts = Facts(
        delegation=summarize(count, subject.host_ops),
        findings=list(check_delegation(job, count, subject.host_ops, elsewhere=bool(given))),
    )
    if memory is None:
        return facts
    holdings = [*subject.program.holdings, *_fast_scratch(subject, memory)]
    use = _memory_use(job, len(subject.program.data), holdings, memory)
    figures = {f"{kind}_bytes": use.used(kind) for kind in fit.TITLES} | _cycles(subject)
    if count:
        figures["scratch_bytes"] = sum(one.bytes for one in holdings if one.place == "scratch")
    estimated = {name: Figure(value=value, source="estimated") for name, value in figures.items()}
    return facts + Facts(memory=use, performance=Performance(**estimated))


def within_budgets(job: Job, facts: Facts, measured: Mapping[str, int]) -> Facts:
    """A board's figures take the place of the estimates."""
    figures = {name: Figure(value=value, source="measured") for name, value in measured.items()}
    performance = facts.performance
    if figures:
        performance = (performance or Performance()).model_copy(update=figures)
    findings = list(check_budgets(job, performance, facts.memory, facts.program))
    if facts.memory and facts.program:
        findings += fit.check_board(job, facts.memory, facts.program)
    expect, known = job.expect, performance or Performance()
    limits = job.board, expect.max_sram_bytes, expect.max_flash_bytes
    done: dict[Check, object] = {
        "fit": facts.memory and any(limit is not None for limit in limits),
        "speed": known.cycles and expect.max_cycles is not None,
    }
    completed = {check for check in done if done[check]}
    return Facts(performance=performance, findings=findings, completed=completed)


def _fast_scratch(subject: Subject, memory: Memory) -> list[Holding]:
    if subject.program.format != "pte":
        return []
    if subject.sources:
        caching = memory.scratch_in != "sram"
        size = max(source.estimates["sram"] for source in subject.sources.values()) * caching
    else:
        size = fast_scratch_of(subject.program)
    return [Holding(fit.FAST_SCRATCH, size, "fast scratch", estimated=True)]


def _memory_use(job: Job, size: int, holdings: list[Holding], memory: Memory) -> MemoryUse:
    board = job.board_row
    places: dict[str, MemoryKind] = {
        "planned": (board and board.planned_in) or memory.scratch_in,
        "scratch": memory.scratch_in,
        "fast scratch": "sram",
    }
    parts = [
        MemoryPart(name=name, memory=places[place], bytes=count, estimated=estimated)
        for name, count, place, estimated in holdings
        if count
    ]
    # The weights are inside the program, so it is copied whole to where the NPU reads them.
    for kind in dict.fromkeys([memory.constants_in, "flash"]):
        parts.append(MemoryPart(name=fit.PROGRAM, memory=kind, bytes=size))
    named = {"board": board.name, "capacity": board.capacity} if board else {}
    return MemoryUse(parts=parts, **named)


def _cycles(subject: Subject) -> dict[str, int]:
    calls = [subject.sources.get(call.blob) for call in subject.program.delegate_calls]
    calls += [subject.whole] * bool(calls)
    estimates = [source.estimates for source in calls if source and source.estimates]
    names = ("cycles", "npu_cycles") if estimates else ()
    return {name: sum(each[name] for each in estimates) for name in names}
