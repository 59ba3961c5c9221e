"""The trials of a job's samples, added up. Only the worst is kept whole."""

from dataclasses import dataclass, field

import numpy as np

from oprig.job.schema import Job, Tolerance
from oprig.protocol.result import SampleSummary
from oprig.rules.verdict import Finding
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.judging import accuracy, quantization
from oprig_workers.judging.accuracy import Guesses
from oprig_workers.judging.reference import Quantized
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.verdicts import Trial

MOST_LISTED = 10
TELLS_NOTHING = (
    "The model was calibrated on the one sample that it was checked on, so this result tells "
    "nothing about its accuracy. Give it `samples` for that."
)


@dataclass
class Tally:
    job: Job
    case: Case
    worst: Trial | None = None
    _badness: list[tuple[bool, float]] = field(default_factory=list)
    """For each sample, whether it mismatches, and by how much or else how far it is from float."""
    _guesses: list[Guesses] = field(default_factory=list)
    _quantized: list[list[Quantized | None]] = field(default_factory=list)

    @property
    def tolerance(self) -> Tolerance:
        """For one sample. A data set's quantization is judged on all samples together."""
        alone = {"frobenius": None, "cosine": None} if self.job.samples else {}
        return self.job.tolerance.model_copy(update=alone)

    def add(self, trial: Trial) -> None:
        badness = _badness(trial) if self.job.samples else (False, 0.0)
        if not self._badness or badness > max(self._badness):
            self.worst = trial
        self._badness.append(badness)
        if self.job.samples:
            self._guesses.append(self._guess(trial))
            self._quantized.append([reference.quantized for reference in trial.references])

    def _guess(self, trial: Trial) -> Guesses:
        index = next((n for n, one in enumerate(trial.references) if not one.writes), 0)
        reference, classes = trial.references[index], self.case.classes
        if classes is not None and not self._guesses:
            try:
                accuracy.check_classes(trial.got[index], classes)
            except accuracy.NotClasses as error:
                raise Stop("invalid_job", str(error)) from None
        forms: tuple[Array | None, Array | None]
        if reference.quantized:
            forms = reference.original, reference.quantized.values
        else:
            # A model that the user quantized has no float form.
            forms = (
                (None, reference.original) if self.job.is_quantized else (reference.original, None)
            )
        shape = None if classes is None else classes.shape[1:]
        outputs = (*forms, trial.got[index])
        return Guesses(*(None if out is None else accuracy.guess(out, shape) for out in outputs))

    @property
    def facts(self) -> Facts:
        assert self.worst is not None
        facts, samples = self.worst.facts, self.case.each_sample
        alone = self.job.quantization and len(samples) == 1 and not self.job.program
        if alone and all(_same(sample, samples[0]) for sample in self.case.calibration):
            facts += Facts(notes=[TELLS_NOTHING])
        return self._for_all(self.worst, facts) if self.job.samples else facts

    def _for_all(self, worst: Trial, facts: Facts) -> Facts:
        ranked = sorted(range(len(self._badness)), key=self._badness.__getitem__, reverse=True)
        count, failed = len(ranked), sum(wrong for wrong, _ in self._badness)
        in_floats, _, on_device = zip(*self._guesses, strict=True)
        classes = self.case.classes
        summary = SampleSummary(
            count=count,
            failed=failed,
            worst=ranked[0],
            worst_samples=ranked[:MOST_LISTED],
            agreement=accuracy.share_equal(in_floats, on_device),
            accuracy=None if classes is None else accuracy.accuracy_of(self._guesses, classes),
        )
        where = f"{failed} of {count} samples are wrong; in sample {ranked[0]}, "
        findings = [
            Finding(cause, where * (cause == "mismatch") + message)
            for cause, message in facts.findings
        ]
        findings += (
            accuracy.check_accuracy(self.job.expect, summary.accuracy) if summary.accuracy else []
        )
        outputs = list(facts.outputs)
        for index, column in enumerate(zip(*self._quantized, strict=True)):
            output, every = outputs[index], quantization.together(column)
            if every and not (output.quantization and output.quantization.float_shape):
                rounding = worst.roundings[index] if worst.roundings else 0.0
                grid, tolerance = worst.references[index].grid, self.job.tolerance
                error = quantization.quantization_error(every, grid, tolerance, rounding)
                outputs[index] = output.model_copy(update={"quantization": error})
                if error and not error.passed:
                    findings.append(
                        Finding("quantization", quantization.explain(output, error, tolerance))
                    )
        layers = worst.followed.layers if findings and worst.followed else facts.layers
        checked = f"{facts.success}, in each of {count} samples"
        changes = {"findings": findings, "outputs": outputs, "layers": layers}
        return facts.model_copy(update=changes) + Facts(samples=summary, success=checked)


def _badness(trial: Trial) -> tuple[bool, float]:
    if trial.judgement.mismatches:
        errors = (o.max_abs_error for o in trial.judgement.outputs if o.passed is False)
        return True, max((np.inf if error is None else error for error in errors), default=0.0)
    originals = (reference.original for reference in trial.references)
    return False, max(map(_distance, trial.got, originals), default=0.0)


def _distance(got: Array, original: Array | None) -> float:
    if original is None or original.shape != got.shape:
        return 0.0
    apart = np.abs(got.astype(np.complex128) - original.astype(np.complex128))
    return float(np.linalg.norm(np.nan_to_num(apart, posinf=0).ravel()))


def _same(one: list[Array], other: list[Array]) -> bool:
    return all(a is b or a.tobytes() == b.tobytes() for a, b in zip(one, other, strict=True))
