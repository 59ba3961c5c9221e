"""Why a model quantizes poorly, and what to try.

A setting is offered only once the model, quantized with it, has been seen to be within the job's
tolerance. Nothing is lowered or run on a device for that.
"""

from collections.abc import Sequence
from typing import Any

from oprig.job.schema import Job
from oprig.protocol.result import Accuracy
from oprig.rules.symptom import changes_shape
from oprig.rules.verdict import decide, root_cause
from oprig.spelling import in_yaml
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case, build_case
from oprig_workers.compiling.quantizing import quantize
from oprig_workers.explaining.ranges import Ranges
from oprig_workers.explaining.remedies import Signs
from oprig_workers.judging import accuracy
from oprig_workers.judging.quantization import Pile
from oprig_workers.judging.reference import Reference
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
    references = QuantizedOracle(model, case, first, forms, ordered=False).references(inputs)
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
    by_output = list(zip(*map(oracle.references, case.each_sample), strict=True))
    for column in by_output:
        pile = Pile(column[0].grid)
        for quantized in filter(None, (reference.quantized for reference in column)):
            pile.add(quantized)
        error = pile.error(job.tolerance, 0.0)
        if not column[0].waived and (not pile.is_even or (error and not error.passed)):
            return False
    return _is_accurate(job, case, by_output[0])


def _is_accurate(job: Job, case: Case, references: Sequence[Reference]) -> bool:
    """The quantized model stands in for the device."""
    if case.classes is None:
        return True
    shape, in_floats, quantized = case.classes.shape[1:], accuracy.Share(), accuracy.Share()
    for index, reference in enumerate(references):
        for share, output in ((in_floats, reference.original), (quantized, reference.want)):
            guessed = None if output is None else accuracy.guess(output, shape)
            share.add(guessed, case.classes[index, ...])
    shares = Accuracy(float=in_floats.value, device=quantized.value)
    return not any(accuracy.check_accuracy(job.expect, shares))
