"""Names the known fault that a failed job has met, and looks for a workaround."""

from collections.abc import Iterator
from importlib.metadata import version

from oprig.diagnosis.requests import EXPLAINABLE
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.rules.symptom import changes_shape
from oprig_workers.diagnosis.effort import SLOW_S, effort_for
from oprig_workers.diagnosis.excerpts import Excerpts
from oprig_workers.diagnosis.explain import explain
from oprig_workers.diagnosis.first_wrong import first_in_table
from oprig_workers.diagnosis.graph_places import place_of
from oprig_workers.diagnosis.places import VERBS, located
from oprig_workers.diagnosis.recognition import Match, recognize
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.search import rewrites
from oprig_workers.search.trying import first_passing
from oprig_workers.search.workarounds import changes

STRATEGIES = ("size", "performance")
TOOLS = ("executorch", "ethos-u-vela")


def add_diagnosis(job: Job, context: JobContext, builder: ResultBuilder) -> None:
    """What is found is reported before anything more is tried, as a try can kill the process."""
    found = builder.found
    if not (job.diagnose and found.findings and (job.op or job.graph)) or job.out:
        return
    result = found.conclude(job, {})
    # That is no compiler's fault, and has advice of its own.
    poor = result.cause == "quantization" and not changes_shape(result.cause, result.outputs)
    if result.verdict != "fail" or poor:
        return
    is_fault = result.cause in EXPLAINABLE
    findings = _diagnose(job, found, context) if is_fault else _keep_on_npu(job, found, context)
    while True:
        with builder.stage("second_opinion"):
            if (more := next(findings, None)) is None:
                return
            builder.add(more)


def _keep_on_npu(job: Job, found: PartialResult, context: JobContext) -> Iterator[PartialResult]:
    if any(one.cause == "delegation" or one.kind == "kernel" for one in found.findings):
        result, took_s = found.conclude(job, {}), sum(found.timings.values())
        candidates = rewrites.for_graph(job, result, [])
        yield rewrites.first_on_the_npu(job, candidates, context, took_s)


def _diagnose(job: Job, found: PartialResult, context: JobContext) -> Iterator[PartialResult]:
    versions = {tool: version(tool) for tool in TOOLS}
    result, took_s = found.conclude(job, {}), sum(found.timings.values())
    effort, excerpts = effort_for(job, took_s), Excerpts(job, found, context)
    planned = dict(zip((node.name for node in excerpts.nodes), job.plan.calls, strict=True))
    match, known = recognize(excerpts, result, versions, effort.excerpts) or (None, None)
    yield PartialResult(known_fault=known)
    if result.cause in VERBS and not result.explanation:
        yield (named := _name_the_layer(job, found, context, match, planned))
        result = (found + named).conclude(job, {})

    suspects = match.everywhere if match else [[name] for name in _located(result)]
    if match and match.fault.is_told_by_message and (own := _located(result)):
        suspects = [own[-1:]]
    hint = match.fault.workaround if match else None
    in_plan = ([planned.get(name, name) for name in alike] for alike in suspects)
    nodes = [alike for alike in in_plan if set(alike) <= job.plan.calls.keys()]
    # Vela's faults in striping depend on all the layers of a cascade, and so fit no pattern.
    is_striped = result.blame == "after_lowering" and job.all_options.optimise == "Size"
    after_lowering = bool(job.explain and result.blame != "lowering") or hint in STRATEGIES
    after_lowering |= is_striped and not match
    others = sorted(
        changes(job, nodes, after_lowering=after_lowering), key=lambda c: c.name != hint
    )
    on_npu = sorted(rewrites.for_graph(job, result, nodes), key=lambda c: c.name != hint)
    # A pool only keeps Vela from fusing, and what is known to help goes first.
    has_other_hint = bool(others) and others[0].name == hint
    in_vela = result.blame == "after_lowering" or "could not run on NPU" in result.message
    may_be_fusion = in_vela and not has_other_hint
    on_npu = [
        c for c in on_npu if may_be_fusion or c.name == hint or not c.name.startswith("pool_")
    ]
    yield (tried := rewrites.first_on_the_npu(job, on_npu[: effort.rewrites], context, took_s))
    if tried.way_out or not (
        match or job.explain or is_striped or (suspects and excerpts.nodes[1:])
    ):
        return
    most = effort.workarounds_if_known if match else effort.workarounds_otherwise
    yield PartialResult(way_out=first_passing(job, others[:most], context, took_s))


def _name_the_layer(
    job: Job,
    found: PartialResult,
    context: JobContext,
    match: Match | None,
    planned: dict[str, str],
) -> PartialResult:
    """The compiler and the simulator have not told. Cutting the graph is the last resort."""
    if match:
        stage = match.fault.stage
        blame = f"It has met the known fault {match.fault.name}."
        finding = found.conclude(job, {}).findings[0]
        return located(finding, [place_of(job, planned[match.nodes[-1].name])], stage, blame)
    if sum(found.timings.values()) > SLOW_S or job.feedback:
        return PartialResult(
            notes=["No layer is named. `oprig explain` cuts the graph to find it."]
        )
    explanation = explain(job, found, context)
    if not (explanation and explanation.step in planned):
        return PartialResult(explanation=explanation)
    title = place_of(job, planned[explanation.step]).title
    return PartialResult(explanation=explanation, stopped_in=title)


def _located(result: Result) -> list[str]:
    if (explanation := result.explanation) and explanation.step:
        return [*explanation.hidden_by, explanation.step]
    layer = first_in_table(result.layers)
    return [layer.step] if layer else []
