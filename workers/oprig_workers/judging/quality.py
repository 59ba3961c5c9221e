"""Measures what quantizing has cost the model, over all of a job's samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from oprig.job.criteria import Tolerance
from oprig.job.metrics import Reading, ScoredOutput, reading_for
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.result import Accuracy, Output, QuantizationError
from oprig_workers.judging import accuracy
from oprig_workers.judging.accuracy import LOGIT, PROBABILITY, Scoreboard, Scored
from oprig_workers.judging.inputs import InputRange
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.quantization import ErrorAccumulator, finding_of
from oprig_workers.judging.reference import QuantizedOutput, Reference, Sample
from oprig_workers.judging.state import StateTrack
from oprig_workers.tensors.arrays import Array

USUAL = Tolerance()
REPLACED = "The gate on accuracy takes the place of `frobenius` and `cosine` for {}."


class Quality:
    def __init__(
        self, job: Job, classes: Array | None, input_qparams: Sequence[QuantParams | None] = ()
    ) -> None:
        """`input_qparams` say how the program quantizes its inputs."""
        self._job, self._classes = job, classes
        self._inputs = [
            InputRange(n, qparams) for n, qparams in enumerate(input_qparams) if qparams
        ]
        self._errors: dict[int, ErrorAccumulator] = {}
        self._states = {index: StateTrack() for index in job.feedback.values()}
        self._boards: dict[float, Scoreboard] = {}
        """Each threshold that may still prove to be the right one has a board, the best first."""
        self._scored = 0
        """The classes are read from this output."""
        self.count = 0

    def add(self, batch: Sequence[Sample]) -> list[dict[float, Scored]]:
        """Returns how each sample scores, by threshold."""
        for index, column in enumerate(
            zip(*(one.answers.references for one in batch), strict=True)
        ):
            if outputs := list(filter(None, map(_against_floats, column))):
                if index not in self._errors:
                    many = self._job.samples is not None
                    self._errors[index] = ErrorAccumulator(
                        outputs[0], column[0].qparams, by_channel=many
                    )
                self._errors[index].add(outputs)
                for output in outputs if index in self._states else ():
                    self._states[index].add(output)
        # With a float model, what clipping does shows in the outputs.
        for one in self._inputs if not self._errors else ():
            one.add([sample.inputs[one.index] for sample in batch])
        return list(map(self._score, batch))

    def _score(self, sample: Sample) -> dict[float, Scored]:
        references, self.count = sample.answers.references, self.count + 1
        if not (self._job.samples and references and len(sample.got) == len(references)):
            return {self.threshold: Scored()}
        self._scored = next((n for n, one in enumerate(references) if not one.writes), 0)
        reference, got = references[self._scored], sample.got[self._scored]
        is_quantized = self._job.is_quantized
        forms = {
            "float": reference.original if reference.quantized or not is_quantized else None,
            "quantized": reference.plain if is_quantized and not reference.unchecked else None,
            "device": got,
        }
        outputs = {
            form: _as_scores(output, reference)
            for form, output in forms.items()
            if output is not None and output.shape == got.shape
        }
        if self.count == 1:
            self._boards = self._new_boards(outputs["device"], sample)
        # The float model's scores decide, as a device may have lost their range.
        if len(self._boards) > 1 and not accuracy.are_probabilities(next(iter(outputs.values()))):
            del self._boards[PROBABILITY]
        scored = {threshold: board.add(outputs) for threshold, board in self._boards.items()}
        return scored or {self.threshold: Scored()}

    def _new_boards(self, output: Array, sample: Sample) -> dict[float, Scoreboard]:
        metric, batch = self._job.metric, next((n for x in sample.inputs[:1] for n in x.shape), 1)
        described = ScoredOutput(output.shape, output.dtype.name, batch=batch)
        if self._classes is not None:
            reading = reading_for(metric, described, self._classes)
        elif _looks_like_a_classifier(described, sample):
            reading = Reading("class" if described.holds_classes else "scores", _widest(output))
        else:
            return {}
        has_threshold = reading.kind == "logit" or metric == "auc"
        thresholds = (PROBABILITY, LOGIT) if has_threshold else (LOGIT,)
        return {one: Scoreboard(metric, reading, one, self._classes) for one in thresholds}

    @property
    def threshold(self) -> float:
        return next(iter(self._boards), LOGIT)

    @property
    def agreement(self) -> float | None:
        return self._boards[self.threshold].agreement if self._boards else None

    @property
    def accuracy(self) -> Accuracy | None:
        if self._boards:
            return self._boards[self.threshold].accuracy
        return None if self._classes is None else Accuracy()

    @property
    def is_gated(self) -> bool:
        """This is true if a gate or the default holds the accuracy to a figure."""
        shares = self.accuracy
        if shares is None or shares.device is None:
            return False
        return shares.float is not None or self._job.expect.min_accuracy is not None

    def tolerance_for(self, index: int) -> Tolerance:
        """A gate on accuracy replaces its output's bounds, apart from any that is stricter."""
        given = self._job.tolerance
        if index != self._scored or not self._job.expect.gates_accuracy:
            return given
        stricter_frobenius = given.frobenius is not None and given.frobenius < (
            USUAL.frobenius or 0
        )
        stricter_cosine = given.cosine is not None and given.cosine > (USUAL.cosine or 0)
        return Tolerance(
            frobenius=given.frobenius if stricter_frobenius else None,
            cosine=given.cosine if stricter_cosine else None,
        )

    def findings(
        self, outputs: Sequence[Output], references: Sequence[Reference]
    ) -> Iterator[Finding]:
        """Also sets each output's `quantization`. The arguments are those of any one sample."""
        for one in self._inputs:
            yield from one.findings()
        if shares := self.accuracy:
            yield from accuracy.check_accuracy(
                self._job.expect, self._job.metric, shares, self.count
            )
        for output, reference in zip(outputs, references, strict=False):
            errors, tolerance = (
                self.errors(output.index, reference),
                self.tolerance_for(output.index),
            )
            output.quantization = min(errors, key=lambda error: error.passed, default=None)
            yield from (finding_of(output, one, tolerance) for one in errors if not one.passed)
            if output.index in self._states:
                yield from self._states[output.index].findings(output, tolerance)

    def errors(self, index: int, reference: Reference) -> list[QuantizationError]:
        if (accumulator := self._errors.get(index)) is None:
            return []
        errors = accumulator.errors(tolerance := self.tolerance_for(index))
        if all(error.passed for error in errors):
            return errors
        return accumulator.errors(tolerance, reference.rounding())

    def notes(self, outputs: Sequence[Output]) -> list[str]:
        """Says so if the gate has replaced a bound that the job gives, or one that would fail."""
        index, given = self._scored, self._job.tolerance
        if index not in self._errors or self.tolerance_for(index) == given:
            return []
        matters = not all(error.passed for error in self._errors[index].errors(given))
        return [REPLACED.format(outputs[index].title)] if matters else []


def _as_scores(output: Array, reference: Reference) -> Array:
    """Quantized scores become floats, as other integers are taken for classes."""
    in_lsbs = reference.in_lsbs
    return in_lsbs.dequantize(output) if in_lsbs and output.dtype.kind in "iu" else output


def _looks_like_a_classifier(output: ScoredOutput, sample: Sample) -> bool:
    """It returns classes or one row of scores, and nothing else. An autoencoder's row is none."""
    if sum(not one.writes for one in sample.answers.references) > 1:
        return False
    if any(output.shape == one.shape for one in sample.inputs):
        return False
    return output.holds_classes or (output.columns > 1 and output.columns in output.shape)


def _widest(output: Array) -> int:
    """Finds the axis of the scores, which is the last that is longer than 1."""
    return max((axis for axis, size in enumerate(output.shape) if size > 1), default=-1)


def _against_floats(reference: Reference) -> QuantizedOutput | None:
    """A shape that Arm's first passes have changed counts as changed by quantizing."""
    quantized, original = reference.quantized, reference.original
    if quantized and original is not None and original.shape != quantized.values.shape:
        return replace(quantized, rewritten=original)
    return quantized
