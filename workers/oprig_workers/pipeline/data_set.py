"""The trials of a job's samples, added up. Only the worst is kept whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oprig.job.limits import Limits
from oprig.job.schema import Job, Tolerance
from oprig.protocol.result import Accuracy, SampleSummary
from oprig.rules.verdict import Finding
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.judging import accuracy, quantization
from oprig_workers.judging.accuracy import Guesses, Share
from oprig_workers.judging.reference import Quantized, Reference
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.verdicts import Trial
from oprig_workers.runners.protocol import Launch

MOST_LISTED = 10
TELLS_NOTHING = (
    "The model was calibrated on the one sample that it was checked on, so this result tells "
    "nothing about its accuracy. Give it `samples` for that."
)


class _Badness(NamedTuple):
    mismatches: bool
    error: float
    """Against the reference if it mismatches, or else against the float model."""
    misclassified: int
    """All that tells the samples of a compiled program apart."""


@dataclass
class Tally:
    job: Job
    case: Case
    limits: Limits = field(default_factory=Limits)
    worst: Trial | None = None
    _worst_index: int = 0
    _badness: list[_Badness] = field(default_factory=list)
    _agreement: Share = field(default_factory=Share)
    _right: dict[str, Share] = field(default_factory=lambda: {f: Share() for f in Guesses._fields})
    _quantized: list[list[Quantized | None]] = field(default_factory=list)
    _least_atols: dict[int, float | None] = field(default_factory=dict)
    """By output, the least `atol` that passes every sample."""

    @property
    def tolerance(self) -> Tolerance:
        """For one sample. A data set's quantization is judged on all samples together."""
        alone = {"frobenius": None, "cosine": None} if self.job.samples else {}
        return self.job.tolerance.model_copy(update=alone)

    @property
    def leading_up(self) -> list[list[Array]]:
        """The worst sample, after those whose state it takes over."""
        end = self._worst_index + 1
        return self.case.each_sample[0 if self.job.is_ordered else end - 1 : end]

    def add(self, trial: Trial) -> None:
        if not self.job.samples:
            self.worst = trial
            return
        index, classes = len(self._badness), self.case.classes
        if index == 0:
            self._check_size(trial)
        guesses, right = self._guess(trial), None if classes is None else classes[index, ...]
        self._agreement.add(guesses.float, guesses.device)
        for form, guessed in guesses._asdict().items():
            self._right[form].add(guessed, right)
        (own := Share()).add(guesses.device, right)
        self._badness.append(_Badness(*_error(trial), own.total - own.equal))
        if index == 0 or self._badness[index] > self._badness[self._worst_index]:
            self.worst, self._worst_index = trial, index
        self._quantized.append([reference.quantized for reference in trial.references])
        for output in trial.judgement.outputs:
            least, so_far = output.least_atol, self._least_atols.get(output.index, 0.0)
            self._least_atols[output.index] = (
                None if least is None or so_far is None else max(least, so_far)
            )

    def _check_size(self, first: Trial) -> None:
        """The quantized model's outputs are kept for all samples, and then judged as one."""
        each = sum(one.quantized.values.size for one in first.references if one.quantized)
        count = len(self.case.samples)
        if excess := self.limits.excess("max_io_elements", each * count):
            most = self.limits.max_io_elements // each
            sizes = f"{count:,} samples give {each:,} elements each"
            raise Stop("invalid_job", f"{sizes}, which is {excess}; a job can take {most:,} such")

    def _guess(self, trial: Trial) -> Guesses:
        index = next((n for n, one in enumerate(trial.references) if not one.writes), 0)
        reference, classes = trial.references[index], self.case.classes
        if classes is not None and not self._badness:
            try:
                accuracy.check_classes(_as_scores(trial.got[index], reference), classes)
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
        scores = (None if out is None else _as_scores(out, reference) for out in outputs)
        return Guesses(*(None if out is None else accuracy.guess(out, shape) for out in scores))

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
        count, failed = len(ranked), sum(one.mismatches for one in self._badness)
        shares = {form: share.value for form, share in self._right.items()}
        summary = SampleSummary(
            count=count,
            failed=failed,
            worst=ranked[0],
            worst_samples=ranked[:MOST_LISTED],
            agreement=self._agreement.value,
            accuracy=None if self.case.classes is None else Accuracy(**shares),
        )
        where = f"{failed} of {count} samples are wrong; in sample {ranked[0]}, "
        findings = [
            Finding(cause, where * (cause == "mismatch") + message)
            for cause, message in facts.findings
        ]
        findings += (
            accuracy.check_accuracy(self.job.expect, summary.accuracy) if summary.accuracy else []
        )
        outputs = [
            output.model_copy(update={"least_atol": self._least_atols[output.index]})
            for output in facts.outputs
        ]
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
        checked = f"{facts.success}, in each of {count:,} samples" if count > 1 else facts.success
        if facts.compared == "nothing":
            checked = (
                f"ran {count:,} samples to the end; a program has no reference for its outputs"
            )
        if shares["device"] is not None:
            checked += f"; the accuracy on the device is {shares['device']:.2%}"
        notes = [f"The cross-check is of sample {ranked[0]} alone."] * self.job.cross_check
        changes = {"findings": findings, "outputs": outputs, "layers": layers}
        return facts.model_copy(update=changes) + Facts(
            samples=summary, success=checked, notes=notes
        )


@contextmanager
def naming_sample(launch: Launch, number: int, inputs: list[Array]) -> Iterator[None]:
    """If the program faults on one sample of a data set, say which, and keep its inputs."""
    try:
        yield
    except Stop as stop:
        if not launch.job.samples or stop.finding.cause != "run":
            raise
        arrays.save(launch.artifacts, "input", inputs)
        raise Stop("run", f"in sample {number}, {stop.finding.message}") from stop


def _as_scores(output: Array, reference: Reference) -> Array:
    """Other integers are taken for classes."""
    return output.astype(np.float32) if reference.in_steps else output


def _error(trial: Trial) -> tuple[bool, float]:
    if trial.judgement.mismatches:
        errors = (o.max_abs_error for o in trial.judgement.outputs if o.passed is False)
        return True, max((np.inf if error is None else error for error in errors), default=0.0)
    originals = (reference.original for reference in trial.references)
    return False, max(map(_distance, trial.got, originals), default=0.0)


def _distance(got: Array, original: Array | None) -> float:
    if original is None or original.shape != got.shape:
        return 0.0
    with np.errstate(invalid="ignore"):
        apart = np.abs(got.astype(np.complex128) - original.astype(np.complex128))
    return float(np.linalg.norm(np.nan_to_num(apart, posinf=0).ravel()))


def _same(one: list[Array], other: list[Array]) -> bool:
    return all(a is b or a.tobytes() == b.tobytes() for a, b in zip(one, other, strict=True))
