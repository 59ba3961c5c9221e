"""Measures what quantizing has cost the model, over all of a job's samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.result import Accuracy, Output, QuantizationError
from oprig_workers.judging import accuracy
from oprig_workers.judging.accuracy import Guesses, Share
from oprig_workers.judging.inputs import InputRange
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.quantization import ErrorAccumulator, finding_of
from oprig_workers.judging.reference import QuantizedOutput, Reference, Sample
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
        self._right = {form: Share() for form in Guesses._fields}
        self._scored = 0
        """The classes are read from this output."""
        self.count = 0
        self.agreement = Share()

    def add(self, batch: Sequence[Sample]) -> list[int]:
        """Returns how many of each sample's classes the device gets wrong."""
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
        # With a float model, what clipping does shows in the outputs.
        for one in self._inputs if not self._errors else ():
            one.add([sample.inputs[one.index] for sample in batch])
        return list(map(self._classify, batch))

    def _classify(self, sample: Sample) -> int:
        references, classes, number = sample.answers.references, self._classes, self.count
        self.count += 1
        if not (self._job.samples and references and len(sample.got) == len(references)):
            return 0
        self._scored = next((n for n, one in enumerate(references) if not one.writes), 0)
        reference = references[self._scored]
        in_floats = (
            reference.original if reference.quantized or not self._job.is_quantized else None
        )
        forms = (
            in_floats,
            reference.plain if self._job.is_quantized and not reference.unchecked else None,
        )
        scores = [_as_scores(output, reference) for output in (*forms, sample.got[self._scored])]
        if classes is not None and not number:
            accuracy.check_classes(np.asarray(scores[-1]), classes)
        shape, right = (
            (None, None) if classes is None else (classes.shape[1:], classes[number, ...])
        )
        guesses = Guesses(*(None if out is None else accuracy.guess(out, shape) for out in scores))
        self.agreement.add(guesses.float, guesses.device)
        for form, guessed in guesses._asdict().items():
            self._right[form].add(guessed, right)
        (own := Share()).add(guesses.device, right)
        return own.total - own.equal

    @property
    def accuracy(self) -> Accuracy | None:
        shares = {form: share.value for form, share in self._right.items()}
        return None if self._classes is None else Accuracy(**shares)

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
            yield from accuracy.check_accuracy(self._job.expect, shares, self.count)
        for output, reference in zip(outputs, references, strict=False):
            errors, tolerance = (
                self.errors(output.index, reference),
                self.tolerance_for(output.index),
            )
            output.quantization = min(errors, key=lambda error: error.passed, default=None)
            yield from (finding_of(output, one, tolerance) for one in errors if not one.passed)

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


def _as_scores(output: Array | None, reference: Reference) -> Array | None:
    """Quantized scores become floats, as other integers are taken for classes."""
    return output.astype(np.float32) if output is not None and reference.in_lsbs else output


def _against_floats(reference: Reference) -> QuantizedOutput | None:
    """A shape that Arm's first passes have changed counts as changed by quantizing."""
    quantized, original = reference.quantized, reference.original
    if quantized and original is not None and original.shape != quantized.values.shape:
        return replace(quantized, rewritten=original)
    return quantized
