"""The trials of a job's samples, added up. Only the worst is kept whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from heapq import nlargest
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.result import Accuracy, SampleSummary
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.judging import accuracy, quantization
from oprig_workers.judging.accuracy import Guesses, Share
from oprig_workers.judging.reference import Reference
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
    worst: Trial | None = None
    _count: int = 0
    _failed: int = 0
    _ranked: list[tuple[_Badness, int]] = field(default_factory=list)
    """The worst samples so far, each with its index. Of equals, the earlier comes first."""
    _agreement: Share = field(default_factory=Share)
    _right: dict[str, Share] = field(default_factory=lambda: {f: Share() for f in Guesses._fields})
    _piles: dict[int, quantization.Pile] = field(default_factory=dict)
    _least_atols: dict[int, float | None] = field(default_factory=dict)
    """By output, the least `atol` that passes every sample."""

    @property
    def tolerance(self) -> Tolerance:
        """For one sample. A data set's quantization is judged on all samples together."""
        alone = {"frobenius": None, "cosine": None} if self.job.samples else {}
        return self.job.tolerance.model_copy(update=alone)

    @property
    def leading_up(self) -> Sequence[list[Array]]:
        """The worst sample, after those whose state it takes over."""
        end = self._ranked[0][1] + 1 if self._ranked else 1
        return self.case.each_sample[0 if self.job.is_ordered else end - 1 : end]

    def add(self, trial: Trial) -> None:
        if not self.job.samples:
            self.worst = trial
            return
        index, classes = self._count, self.case.classes
        guesses, right = self._guess(trial), None if classes is None else classes[index, ...]
        self._agreement.add(guesses.float, guesses.device)
        for form, guessed in guesses._asdict().items():
            self._right[form].add(guessed, right)
        (own := Share()).add(guesses.device, right)
        badness = _Badness(*_error(trial), own.total - own.equal)
        self._count, self._failed = index + 1, self._failed + badness.mismatches
        self._ranked = nlargest(MOST_LISTED, [*self._ranked, (badness, index)], key=itemgetter(0))
        if self._ranked[0][1] == index:
            self.worst = trial
        for number, reference in enumerate(trial.references):
            if reference.quantized:
                pile = self._piles.setdefault(number, quantization.Pile(reference.grid))
                pile.add(reference.quantized)
        for output in trial.judgement.outputs:
            least, so_far = output.least_atol, self._least_atols.get(output.index, 0.0)
            self._least_atols[output.index] = (
                None if least is None or so_far is None else max(least, so_far)
            )

    def _guess(self, trial: Trial) -> Guesses:
        index = next((n for n, one in enumerate(trial.references) if not one.writes), 0)
        reference, classes = trial.references[index], self.case.classes
        if classes is not None and not self._count:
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
            facts += Facts(notes=[TELLS_NOTHING], calibrated_on="input")
        elif self.job.quantization and not self.job.program:
            given = self.job.quantization.calibration
            facts += Facts(calibrated_on="calibration" if given else "samples")
        if facts.compared != "nothing":
            facts += Facts(completed={"numbers"})
        return self._for_all(self.worst, facts) if self.job.samples else facts

    def _for_all(self, worst: Trial, facts: Facts) -> Facts:
        ranked, count, failed = [index for _, index in self._ranked], self._count, self._failed
        shares = {form: share.value for form, share in self._right.items()}
        summary = SampleSummary(
            count=count,
            failed=failed,
            worst=ranked[0],
            worst_samples=ranked,
            agreement=self._agreement.value,
            accuracy=None if self.case.classes is None else Accuracy(**shares),
        )
        where = f"{failed} of {count} samples are wrong; in sample {ranked[0]}, "
        findings = [
            Finding(one.cause, where * (one.cause == "mismatch") + one.message)
            for one in facts.findings
        ]
        findings += (
            accuracy.check_accuracy(self.job.expect, summary.accuracy) if summary.accuracy else []
        )
        outputs = [
            output.model_copy(update={"least_atol": self._least_atols[output.index]})
            for output in facts.outputs
        ]
        for index, pile in self._piles.items():
            output, tolerance = outputs[index], self.job.tolerance
            if pile.is_even:
                error = pile.error(tolerance, worst.roundings[index] if worst.roundings else 0.0)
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
        gated = self.job.expect.min_accuracy is not None or shares["float"] is not None
        facts += Facts(completed={"accuracy"} if gated else set())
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
