"""Why a model quantizes poorly, and what to try.

A setting is offered only once the model, quantized with it, has been seen to be within the job's
tolerance. Nothing is lowered or run on a device for that.
"""

from collections.abc import Sequence
from typing import Any

from oprig.job.schema import Job
from oprig.rules.symptom import changes_shape
from oprig.rules.verdict import decide, root_cause
from oprig.spelling import in_yaml
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import build_case
from oprig_workers.compiling.quantizing import quantize
from oprig_workers.explaining.ranges import Ranges
from oprig_workers.explaining.remedies import Signs
from oprig_workers.judging.compare import describe
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.reference import Answers, Sample
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.keys import KINDS, keys_of
from oprig_workers.pytorch.forms import Instance
from oprig_workers.pytorch.model import Model, ask_pytorch
from oprig_workers.pytorch.oracle import QuantizedOracle


def wants_advice(job: Job, facts: Facts) -> bool:
    root = root_cause(facts.findings, job.xfail)
    poor = root and root.cause == "quantization" and decide(root.cause, job.xfail) == "fail"
    # Advice is tried in PyTorch, which has no tables.
    own = job.quantization and not job.program and not facts.coarse_table
    return bool(poor and own and not changes_shape("quantization", facts.outputs))


def advise(job: Job, facts: Facts, bench: Bench) -> list[str]:
    settings = job.quantization
    assert settings is not None
    case = build_case(job, bench.folder.blobs)
    model, first = ask_pytorch(job.plan, case, bench.limits)
    compiled = bench.cache.get(
        keys_of(job, case, [write.at for write in model.writes]).program, KINDS
    )
    forms = (compiled and compiled.forms) or quantize(job, model, case)[1]
    inputs = case.each_sample[facts.samples.worst if facts.samples else 0]
    references = (
        QuantizedOracle(model, case, first, forms, ordered=False)
        .answers(inputs, [], None)
        .references
    )
    form = forms.quantized
    ranges = Ranges(form.graph, Instance(form, model), inputs, references, job.tolerance)

    certain, given = [], settings.to_json()
    for remedy in Signs(job, settings, case, ranges).remedies():
        changed = job.to_json() | {"quantize": given | remedy.settings}
        if remedy.settings and _is_near_enough(Job.parse(changed), model, first, bench):
            shown = settings.model_dump(exclude={"calibration"}, exclude_defaults=True)
            return [f"{remedy.why} {_offer(shown | remedy.settings, bool(settings.calibration))}"]
        certain += [remedy.why] * remedy.is_certain
    return certain[-1:]


def _offer(settings: dict[str, Any], calibrated: bool) -> str:
    kept = ", with the same calibration," * (calibrated and "calibration" not in settings)
    return f"Try{kept} quantize: {in_yaml(settings)}"


def _is_near_enough(job: Job, model: Model, first: Sequence[Array], bench: Bench) -> bool:
    case = build_case(job, bench.folder.blobs)
    try:
        with compiler_failures():
            forms = quantize(job, model, case)[1]
    except Stop:
        return False
    oracle = QuantizedOracle(model, case, first, forms, ordered=job.is_ordered)
    quality = Quality(job, case.classes)
    for inputs in case.each_sample:
        references = [one for one in oracle.answers(inputs, [], None).references if not one.waived]
        # The quantized model stands in for the device.
        got = [one.plain for one in references if one.plain is not None]
        quality.add([Sample(inputs, got, Answers(references))])
    outputs = [describe(index, array, None) for index, array in enumerate(got)]
    return not any(quality.findings(outputs, references))
