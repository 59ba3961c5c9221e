"""Looks for a change with which a `.tflite` gets past a fault of Vela."""

from collections.abc import Iterator

from oprig.job.change import Candidate
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig_workers.diagnosis.effort import effort_for
from oprig_workers.frontends.tflite.model import Op, TfliteModel, load
from oprig_workers.frontends.tflite.rewriting import can_pool_after, rewritten, undoing
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.rewrites import candidate, first_on_the_npu
from oprig_workers.search.trying import first_passing
from oprig_workers.search.workarounds import other_strategy


def find_workaround(job: Job, found: PartialResult, context: JobContext) -> PartialResult:
    result, took_s = found.conclude(job, {}), sum(found.timings.values())
    assert job.program is not None
    quantized = context.folder.artifacts / "quantized.tflite"
    file = quantized if quantized.exists() else context.folder.blobs / job.program.blob
    model = rewritten(load(file.read_bytes()), job.rewrites)
    # Vela is quick beside ExecuTorch, so there is time for one more.
    most = effort_for(job, took_s).rewrites + 1
    tried = first_on_the_npu(job, [*_rewrites(job, model, result)][:most], context, took_s)
    if tried.way_out or result.cause == "compile":
        return tried
    return tried + PartialResult(way_out=first_passing(job, [other_strategy(job)], context, took_s))


def _rewrites(job: Job, model: TfliteModel, result: Result) -> Iterator[Candidate]:
    pairs: dict[Op, Op] = {}
    for op in model.main.ops:
        if op not in pairs.values() and (second := undoing(model, op)):
            pairs[op] = second
    if pairs:
        yield candidate(job, dict.fromkeys(map(model.name_of, pairs), "drop_transposes"))
    assert result.explanation is not None
    assert result.explanation.step is not None
    failing = model.ops[int(result.explanation.step)]
    feeding = [op for op in model.main.ops if set(op.outputs) & set(failing.fed)]
    for ops in (feeding, [failing]):
        names = [model.name_of(op) for op in ops if can_pool_after(model, op)]
        if fresh := [name for name in names if name not in job.rewrites]:
            yield candidate(job, dict.fromkeys(fresh, "pool_after"))
