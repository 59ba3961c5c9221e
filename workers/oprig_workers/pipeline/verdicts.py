"""The stage `judge`. Rounding inside the model is measured only where an output misses."""

from dataclasses import dataclass, replace

from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.judging.defaults import MOST_ATOL
from oprig_workers.judging.links import Judgement, judge
from oprig_workers.judging.reference import Reference, Rounding
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.launching import Choice
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pytorch import rounding
from oprig_workers.runners.protocol import Execution, Launch

MOST_STEPS = 2
REWRITTEN = (
    "The model is already wrong once ExecuTorch has rewritten it for quantizing, so the fault is "
    "in its lowering. `got` is what that model gives, and `want` what yours does."
)


@dataclass(frozen=True)
class Trial:
    """A program that has run, and been judged."""

    subject: Subject
    launch: Launch
    choice: Choice
    execution: Execution
    judgement: Judgement
    roundings: list[Rounding]

    @property
    def got(self) -> list[Array]:
        return self.subject.among(self.execution.outputs)

    @property
    def facts(self) -> Facts:
        judged = self.judgement
        facts = Facts(outputs=judged.outputs, findings=judged.findings, success=judged.success)
        return facts + Facts(blame="lowering", notes=[REWRITTEN]) if judged.rewritten else facts


def judge_outputs(
    case: Case, subject: Subject, launch: Launch, choice: Choice, execution: Execution
) -> Trial:
    got, tolerance = subject.among(execution.outputs), launch.job.tolerance
    arrays.save(launch.artifacts, "output", got)
    trial = Trial(subject, launch, choice, execution, judge(got, subject.references, tolerance), [])
    if roundings := _measure_rounding(trial, case):
        judgement = judge(got, subject.references, tolerance, roundings)
        trial = replace(trial, judgement=judgement, roundings=roundings)
    arrays.save(launch.artifacts, "reference", trial.judgement.wants)
    return trial


def _measure_rounding(trial: Trial, case: Case) -> list[Rounding]:
    """Empty where it could change nothing."""
    subject, references = trial.subject, trial.subject.references
    if not trial.judgement.findings or len(trial.got) != len(references):
        return []
    by_default = trial.launch.job.tolerance.atol is None
    misses = [
        (output.least_atol, reference)
        for output, reference in zip(trial.judgement.outputs, references, strict=True)
        if by_default and output.passed is False and output.least_atol and not output.rewritten
    ]
    if subject.origin is None:
        if not any(rounding.could_explain(n, case.inputs) and not r.grid for n, r in misses):
            return []

        def run(inputs: list[Array]) -> list[Array]:
            return subject.among(
                trial.choice.runner.run(replace(trial.launch, inputs=inputs)).outputs
            )

        return list(map(Rounding, rounding.of_program(run, case.inputs, trial.got)))
    floats = subject.origin.cancelling()
    if not any(reference.quantized and needed <= _most(reference) for needed, reference in misses):
        return list(map(Rounding, floats))
    spreads = subject.origin.spread(inside=True)
    steps = (min(s.max(initial=0), _most(r)) for s, r in zip(spreads, references, strict=True))
    return list(map(Rounding, floats, map(float, steps)))


def _most(reference: Reference) -> float:
    return min(MOST_ATOL, MOST_STEPS * reference.scale) if reference.scale else MOST_ATOL
