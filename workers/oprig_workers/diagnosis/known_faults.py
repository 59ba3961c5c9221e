"""Names the known fault that a failed job has met, and looks for a workaround."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

from oprig.diagnosis.requests import EXPLAINABLE
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.rules.symptom import changes_shape
from oprig_workers.diagnosis.excerpts import Excerpts
from oprig_workers.diagnosis.first_wrong import first_in_table
from oprig_workers.diagnosis.recognition import recognize
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.search.trying import first_passing
from oprig_workers.search.workarounds import changes


class Effort(NamedTuple):
    excerpts: int
    workarounds_if_known: int
    workarounds_otherwise: int


# Each workaround costs as much as the job did, so a slow job tries fewer.
USUAL, SLOW, EXPLAINING = Effort(3, 3, 1), Effort(3, 1, 0), Effort(12, 12, 6)
SLOW_S = 60
TOOLS = ("executorch", "ethos-u-vela")


def add_diagnosis(job: Job, context: JobContext, builder: ResultBuilder) -> None:
    """The fault is reported before a workaround is tried, as a try can kill the process."""
    if _wants_diagnosis(job, builder.found):
        found = _diagnose(job, builder.found, context)
        for _ in ("known_fault", "way_out"):
            with builder.stage("second_opinion"):
                builder.add(next(found, PartialResult()))


def _wants_diagnosis(job: Job, found: PartialResult) -> bool:
    if not (job.diagnose and found.findings and (job.op or job.graph)) or job.out:
        return False
    result = found.conclude(job, {})
    # That is no compiler's fault, and has advice of its own.
    poor = result.cause == "quantization" and not changes_shape(result.cause, result.outputs)
    return result.verdict == "fail" and result.cause in EXPLAINABLE and not poor


def _diagnose(job: Job, found: PartialResult, context: JobContext) -> Iterator[PartialResult]:
    versions = {tool: version(tool) for tool in TOOLS}
    result, took_s = found.conclude(job, {}), sum(found.timings.values())
    effort = EXPLAINING if job.explain else SLOW if took_s > SLOW_S else USUAL
    excerpts = Excerpts(job, found, context)
    planned = dict(zip((node.name for node in excerpts.nodes), job.plan.calls, strict=True))
    suspects, hint, most = [[name] for name in _located(result)], None, effort.workarounds_otherwise
    if recognized := recognize(excerpts, result, versions, effort.excerpts):
        match, known = recognized
        yield PartialResult(known_fault=known)
        suspects, hint, most = match.everywhere, match.fault.workaround, effort.workarounds_if_known
    elif not job.explain and not (suspects and excerpts.nodes[1:]):
        return
    named = ([planned.get(name, name) for name in alike] for alike in suspects)
    nodes = [alike for alike in named if set(alike) <= job.plan.calls.keys()]
    after_lowering = bool(job.explain and result.blame != "lowering") or hint == "size"
    ordered = sorted(
        changes(job, nodes, after_lowering=after_lowering), key=lambda c: c.name != hint
    )
    if way_out := first_passing(job, ordered[:most], context, took_s):
        yield PartialResult(way_out=way_out)


def _located(result: Result) -> list[str]:
    if (explanation := result.explanation) and explanation.step:
        return [*explanation.hidden_by, explanation.step]
    layer = first_in_table(result.layers)
    return [layer.step] if layer else []
