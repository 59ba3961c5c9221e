"""Says why a model quantizes poorly, and what to try.

Each remedy is screened in PyTorch, with nothing lowered. The whole job is then run with it, unless
it fails for another reason too.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from oprig.job.change import Candidate, Change, changed
from oprig.job.schema import Job
from oprig.rules.symptom import changes_shape
from oprig.rules.verdict import decide, root_cause
from oprig.tuning.ladder import ladder, variants
from oprig.tuning.outcome import describe_fields
from oprig_workers.frontends.pytorch.cache_keys import KINDS, keys_of
from oprig_workers.frontends.pytorch.frozen_graph import GraphInstance
from oprig_workers.frontends.pytorch.model import JobModule, build_and_run_eager
from oprig_workers.frontends.pytorch.oracle import QuantizedOracle
from oprig_workers.frontends.pytorch.quantizing import quantize
from oprig_workers.judging.compare import describe
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.reference import Sample, SampleReferences
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.ranges import Ranges
from oprig_workers.search.remedies import RemedyFinder
from oprig_workers.search.screening import screen
from oprig_workers.search.trying import first_passing, has_time
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop
from oprig_workers.tensors.job_data import load_job_data

MOST_TRIED = 2
SEARCH_FURTHER = "No simple change was found to pass. `oprig tune` searches further."


def wants_advice(job: Job, found: PartialResult) -> bool:
    root = root_cause(found.findings, job.xfail)
    poor = root and root.cause == "quantization" and decide(root.cause, job.xfail) == "fail"
    # Advice is tried in PyTorch, which has no tables.
    own = job.quantization and not job.program and not found.coarse_table
    return bool(job.diagnose and poor and own and not changes_shape("quantization", found.outputs))


def advise(job: Job, found: PartialResult, context: JobContext) -> PartialResult:
    settings = job.quantization
    assert settings is not None
    job_data = load_job_data(job, context.folder.blobs)
    model, first = build_and_run_eager(job.plan, job_data, context.limits)
    compiled = context.cache.get(
        keys_of(job, job_data, [write.at for write in model.writes]).program, KINDS
    )
    calibrated = (compiled and compiled.calibrated) or quantize(job, model, job_data)[1]
    inputs = job_data.each_sample[found.samples.worst if found.samples else 0]
    oracle = QuantizedOracle(model, job_data, first, calibrated, ordered=False)
    references = oracle.answers([inputs], [], None)[0].references
    frozen = calibrated.quantized
    ranges = Ranges(frozen.graph, GraphInstance(frozen, model), inputs, references, job.tolerance)

    certain: list[str] = []

    def screened() -> Iterator[Candidate]:
        for remedy in RemedyFinder(job, settings, job_data, ranges).remedies():
            if remedy.is_certain:
                certain.append(remedy.why)
            other = changed(job, {"quantize": remedy.settings})
            if remedy.settings and _is_near_enough(other, model, first, context):
                yield Candidate(remedy.why, {"quantize": remedy.settings})
        if job.samples and not model.state:
            yield from _from_ladder(job, found, context)

    candidates, took_s = islice(screened(), MOST_TRIED), sum(found.timings.values())
    is_only_fault = all(finding.cause == "quantization" for finding in found.findings)
    if is_only_fault and has_time(context, took_s):
        change = first_passing(job, candidates, context, took_s)
    else:
        change = next((Change.of(job, *one[:2], tried=False) for one in candidates), None)
    if change:
        return PartialResult(advice=[change])
    return PartialResult(notes=certain[-1:] + ([SEARCH_FURTHER] if job.samples else []))


def _from_ladder(job: Job, found: PartialResult, context: JobContext) -> Iterator[Candidate]:
    """Takes the first step of `oprig tune`, with the settings that most often help."""
    _stock, *improved = variants(job)
    if not improved:
        return
    try:
        screening = screen(changed(job, {"quantize": improved[0]}), context)
    except Stop:
        return
    rungs = ladder(job, found.conclude(job, {}), [(improved[0], screening)])
    if rung := next((one for one in rungs if one.is_promising and one.quantize), None):
        is_wide = "layers" in rung.quantize or "scheme" in rung.quantize
        io = {"io": "quantized"} if is_wide and not job.firmware.quantizes_int16 else {}
        fields = {"quantize": rung.quantize | io}
        yield Candidate(f"Quantize it with {describe_fields(fields)}.", fields)


def _is_near_enough(
    job: Job, model: JobModule, first: Sequence[Array], context: JobContext
) -> bool:
    job_data = load_job_data(job, context.folder.blobs)
    try:
        with compiler_failures():
            calibrated = quantize(job, model, job_data)[1]
    except Stop:
        return False
    oracle = QuantizedOracle(model, job_data, first, calibrated, ordered=job.is_ordered)
    quality = Quality(job, job_data.classes)
    loop = FeedbackLoop(job_data.feedback)
    for inputs in map(loop.inputs, job_data.each_sample):
        (answers,) = oracle.answers([inputs], [], None)
        references = [one for one in answers.references if not one.waived]
        # The quantized model stands in for the device.
        got = [one.plain for one in references if one.plain is not None]
        loop.keep(got)
        quality.add([Sample(inputs, got, SampleReferences(references))])
    outputs = [describe(index, array, None) for index, array in enumerate(got)]
    return not any(quality.findings(outputs, references))
