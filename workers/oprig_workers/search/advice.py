"""Says why a model quantizes poorly, and what to try.

Each remedy is screened in PyTorch, with nothing lowered. The whole job is then run with it, unless
it fails for another reason too.
"""

from collections.abc import Sequence

from oprig.job.change import Candidate, Change, changed
from oprig.job.schema import Job
from oprig.rules.symptom import changes_shape
from oprig.rules.verdict import decide, root_cause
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
from oprig_workers.search.trying import has_time, try_change
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop
from oprig_workers.tensors.job_data import load_job_data

MOST_TRIED = 2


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
    references = (
        QuantizedOracle(model, job_data, first, calibrated, ordered=False)
        .answers(inputs, [], None)
        .references
    )
    frozen = calibrated.quantized
    ranges = Ranges(frozen.graph, GraphInstance(frozen, model), inputs, references, job.tolerance)

    certain, took_s, tries = [], sum(found.timings.values()), 0
    is_only_fault = all(finding.cause == "quantization" for finding in found.findings)
    for remedy in RemedyFinder(job, settings, job_data, ranges).remedies():
        candidate = Candidate(remedy.why, {"quantize": remedy.settings})
        if remedy.is_certain:
            certain.append(remedy.why)
        if not remedy.settings or tries == MOST_TRIED:
            continue
        if not _is_near_enough(changed(job, candidate.fields), model, first, context):
            continue
        if not (is_only_fault and has_time(context, took_s)):
            return PartialResult(advice=[Change.of(job, *candidate[:2], tried=False)])
        tries += 1
        if change := try_change(job, candidate, context):
            return PartialResult(advice=[change])
    return PartialResult(notes=certain[-1:])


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
        references = [one for one in oracle.answers(inputs, [], None).references if not one.waived]
        # The quantized model stands in for the device.
        got = [one.plain for one in references if one.plain is not None]
        loop.keep(got)
        quality.add([Sample(inputs, got, SampleReferences(references))])
    outputs = [describe(index, array, None) for index, array in enumerate(got)]
    return not any(quality.findings(outputs, references))
