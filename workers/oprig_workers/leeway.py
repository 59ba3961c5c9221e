"""What rounding inside a model adds to the default tolerance. It is measured only on a miss."""

from dataclasses import replace

from oprig_workers import rounding
from oprig_workers.arrays import Array
from oprig_workers.case import Case
from oprig_workers.judging.defaults import MOST_ATOL
from oprig_workers.judging.links import Judgement
from oprig_workers.judging.reference import Reference, Rounding
from oprig_workers.runners.protocol import Launch, Runner
from oprig_workers.subject import Subject

MOST_STEPS = 2


def measure_rounding(
    judgement: Judgement,
    subject: Subject,
    case: Case,
    runner: Runner,
    launch: Launch,
    got: list[Array],
) -> list[Rounding]:
    """Empty where it could change nothing."""
    references = subject.references
    if not judgement.findings or len(got) != len(references):
        return []
    by_default = launch.job.tolerance.atol is None
    misses = [
        (output.least_atol, reference)
        for output, reference in zip(judgement.outputs, references, strict=True)
        if by_default and output.passed is False and output.least_atol and not output.rewritten
    ]
    if subject.models is None:
        if not any(rounding.could_explain(n, case.inputs) and not r.grid for n, r in misses):
            return []

        def run(inputs: list[Array]) -> list[Array]:
            return subject.among(runner.run(replace(launch, inputs=inputs)).outputs)

        return list(map(Rounding, rounding.of_program(run, case.inputs, got)))
    floats = subject.models.cancelling(case)
    if not any(reference.quantized and needed <= _most(reference) for needed, reference in misses):
        return list(map(Rounding, floats))
    spreads = subject.models.spread(case, inside=True)
    steps = (min(s.max(initial=0), _most(r)) for s, r in zip(spreads, references, strict=True))
    return list(map(Rounding, floats, map(float, steps)))


def _most(reference: Reference) -> float:
    return min(MOST_ATOL, MOST_STEPS * reference.scale) if reference.scale else MOST_ATOL
