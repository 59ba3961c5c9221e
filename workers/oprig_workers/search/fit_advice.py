"""Looks for settings with which a program that is too large fits. It needs no torch."""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations

from oprig.job.change import Candidate, Change, Fields, merged
from oprig.job.schema import Job
from oprig.protocol.programs import TITLES
from oprig.rules import fit
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.trying import first_passing, has_time

MOST_TRIED = 3


def advise_on_fit(job: Job, found: PartialResult, context: JobContext) -> list[Change]:
    """Offers what passed. Where nothing can be tried, it offers each way as it is."""
    result, took_s = found.conclude(job, {}), sum(found.timings.values())
    ways = list({way.summary: way for way in _ways(job, found) if way.fields}.values())
    if result.verdict != "fail" or not ways:
        return []
    causes = {finding.cause for finding in found.findings}
    is_only_fault = causes == {"budget"} and result.checks.speed is not False
    if not (job.diagnose and is_only_fault and has_time(context, took_s)):
        return [Change.of(job, _sentence([way]), way.fields, tried=False) for way in ways]
    groups = [*combinations(ways, 1), *combinations(ways, 2)][:MOST_TRIED]
    candidates = (Candidate(_sentence(list(group)), _joined(list(group))) for group in groups)
    return list(filter(None, [first_passing(job, candidates, context, took_s)]))


def _ways(job: Job, found: PartialResult) -> Iterator[Candidate]:
    memory, program = found.memory, found.program
    if not (memory and program):
        return
    for kind in TITLES:
        most = getattr(job.expect, f"max_{kind}_bytes", None)
        if memory.left.get(kind, 0) < 0 or (most is not None and memory.used(kind) > most):
            yield from fit.ways_to_fit(job, kind, memory, program, found.recipe is not None)
    if not job.firmware.quantizes_int16 and any(one.kind == "kernel" for one in found.findings):
        has_16_bits = "16a8w" in (job.scheme, *job.node_schemes.values())
        yield from [fit.quantized_io(job)] if has_16_bits and not job.has_quantized_io else []


def _sentence(ways: list[Candidate]) -> str:
    return f"Try {', and '.join(way.summary for way in ways)}."


def _joined(ways: list[Candidate]) -> Fields:
    return reduce(merged, (way.fields for way in ways), {})
