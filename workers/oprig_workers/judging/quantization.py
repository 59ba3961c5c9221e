"""Compares an output of the quantized model with the float one, by its parts and its channels."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.findings import Finding
from oprig.protocol.result import Output, QuantizationError
from oprig_workers.judging.channels import UNIT_RANGE, channel_axes, relative_errors
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.reference import QuantizedOutput
from oprig_workers.judging.sums import Sums, by_index, by_label, sums_of
from oprig_workers.tensors.arrays import Array

# A part that calibration has seen at this many LSBs has a scale that suits it.
RESOLVED_LSBS = 8
# Where the float model's sum cancels, the quantized one's leaves an LSB or so of its terms.
CANCELLED_LSBS = 2
# An offset that all elements share makes any error look small beside their RMS. So an error is
# also too large if it is past both these multiples of `frobenius`: of the deviation and of the RMS.
OF_SPREAD, OF_RMS = 4 / 3, 4 / 15
FEWEST_FOR_A_SPREAD = 8
# A regressor's signal is its spread over a data set, however large its offset. So there the error
# may be only this multiple of `frobenius`, unless the values vary by no more than floats' rounding.
OF_SIGNAL, LEAST_SIGNAL = 3, 1e-5
MOST_AT_ONCE, ELEMENTS_AT_ONCE = 32, 2**18

Shape = tuple[int, ...]


class ErrorAccumulator:
    """Sums the error of one output of a quantized model, over any number of samples."""

    def __init__(
        self, first: QuantizedOutput, qparams: QuantParams | None, *, by_channel: bool = False
    ) -> None:
        self._first, self._qparams = first, qparams
        self._by_channel = by_channel and qparams is not None and first.rewritten.dtype.kind == "f"
        # An output's shape may depend on the sample. The axis is None for the parts.
        self._sums: dict[tuple[Shape, int | None], Sums] = {}
        self._float_shape: list[int] | None = None
        self._waiting: list[QuantizedOutput] = []
        self._at_once = max(1, min(MOST_AT_ONCE, ELEMENTS_AT_ONCE // (first.values.size or 1)))

    def add(self, batch: Sequence[QuantizedOutput]) -> None:
        """The samples are summed in lots of one size, so that no bit depends on their batches."""
        for output in batch:
            self._waiting.append(output)
            if len(self._waiting) == self._at_once:
                self._add_waiting()

    def _add_waiting(self) -> None:
        batch, self._waiting = self._waiting, []
        for (shape, before), alike in groupby(batch, lambda q: (q.values.shape, q.rewritten.shape)):
            if shape != before:
                self._float_shape = list(before)
            elif math.prod(shape):
                self._add(list(alike), shape)

    def _add(self, batch: list[QuantizedOutput], shape: Shape) -> None:
        got = _stacked([one.values if one.adjusted is None else one.adjusted for one in batch])
        want = _stacked([one.rewritten for one in batch])
        abs_max = np.nan_to_num(_stacked([one.abs_max for one in batch]), posinf=0)
        if self._first.is_index:
            # An index is right or wrong, however near it is.
            got, want = (got != want).astype(np.float64), np.zeros_like(want)
        elif qparams := self._qparams:
            want = np.nan_to_num(want, nan=0, posinf=qparams.highest, neginf=qparams.lowest)
        else:
            agreed = ~np.isfinite(want) & ((got == want) | np.isnan(want))
            got[agreed] = want[agreed] = 0
        parts, axes = self._first.parts, channel_axes(shape) if self._by_channel else []
        labels = parts.numbers if parts and parts.numbers.size == math.prod(shape) else None
        with np.errstate(all="ignore"):
            abs_max = np.broadcast_to(abs_max, want.shape)
            found = sums_of(got, want, abs_max, [by_label(labels), *map(by_index, axes)])
            for axis, sums in zip([None, *axes], found, strict=True):
                before = self._sums.get((shape, axis))
                self._sums[shape, axis] = before.join(sums) if before else sums

    def errors(self, tolerance: Tolerance, rounding: float = 0.0) -> list[QuantizationError]:
        """Returns the error of the worst part, and of the worst channel if that fails.

        There is none where the float output is zero, and the quantized one too.
        """
        self._add_waiting()
        if self._float_shape is not None:
            changed = {"passed": False, "float_shape": self._float_shape}
            return [QuantizationError(frobenius=math.inf, cosine=0.0, **changed)]
        parts, lost = list[QuantizationError](), list[QuantizationError]()
        with np.errstate(all="ignore"):
            for (_, axis), sums in self._sums.items():
                if axis is None:
                    parts += self._of_parts(sums, tolerance, rounding)
                else:
                    errors = relative_errors(sums, rounding, one_unit=self._first.one_unit)
                    lost.append(_worst_channel(sums, axis, errors, tolerance))
        lost = [channel for channel in lost if not channel.passed]
        return [_worst(errors) for errors in (parts, lost) if errors]

    def _of_parts(
        self, sums: Sums, tolerance: Tolerance, rounding: float
    ) -> list[QuantizationError]:
        first, errors = self._first, []
        exact = first.rewritten.dtype.kind in "biu"
        residue = 0.0 if exact else CANCELLED_LSBS * first.coarsest_lsb
        for number, part in enumerate(map(Sums._make, zip(*sums, strict=True))):
            if first.is_index:
                error = _judged(part.rms(part.squared_error), 1.0, tolerance)
            elif part.peak_want > rounding:
                error = _against_values(
                    part, self._qparams.scale if self._qparams else 0.0, tolerance, self._by_channel
                )
            elif part.peak_got <= residue:
                continue
            else:
                # Zeros have an RMS of 0, so this is a share of what calibration saw, or of a unit.
                unit = max(part.rms(part.squared_abs_max), residue) or 1
                error = _judged(part.rms(part.squared_error) / unit, 1.0, tolerance)
            error.part = first.parts.names[number] if first.parts else None
            errors.append(error)
        return errors


def error_of(
    output: QuantizedOutput, qparams: QuantParams | None, tolerance: Tolerance
) -> QuantizationError | None:
    """Returns the quantization error of a single sample."""
    (accumulator := ErrorAccumulator(output, qparams)).add([output])
    return next(iter(accumulator.errors(tolerance)), None)


def _against_values(
    part: Sums, lsb: float, tolerance: Tolerance, in_data_set: bool
) -> QuantizationError:
    error, rms = part.rms(part.squared_error), part.rms(part.squared_want)
    if rms <= lsb and part.rms(part.squared_abs_max) >= RESOLVED_LSBS * lsb:
        # These inputs leave it near zero, as an empty picture does a detector's scores.
        return _judged(error / (RESOLVED_LSBS * lsb), 1.0, tolerance)
    cosine = part.product / part.size / (part.rms(part.squared_got) or 1) / rms
    least = error / rms
    if part.size >= FEWEST_FOR_A_SPREAD and part.spread > lsb:
        least = max(least, error / max(OF_SPREAD * part.spread, OF_RMS * rms))
    is_offset = in_data_set and part.size >= FEWEST_FOR_A_SPREAD and rms > UNIT_RANGE[1]
    if is_offset and part.spread > LEAST_SIGNAL * rms:
        least = max(least, error / (OF_SIGNAL * part.spread))
    judged = _judged(error / rms, min(cosine, 1.0), tolerance)
    judged.least_frobenius = float(least)
    if judged.passed and not _judged(least, 1.0, tolerance).passed:
        judged.passed, judged.of_spread = False, float(error / part.spread)
    return judged


def _worst_channel(
    channels: Sums, axis: int, errors: Array, tolerance: Tolerance
) -> QuantizationError:
    at = int(errors.argmax())
    error = _judged(errors[at], 1.0, tolerance)
    error.channel, error.axis, error.peak = at, axis, float(channels.peak_want[at])
    return error


def _judged(frobenius: float, cosine: float, tolerance: Tolerance) -> QuantizationError:
    frobenius_ok = tolerance.frobenius is None or frobenius <= tolerance.frobenius
    cosine_ok = tolerance.cosine is None or cosine >= tolerance.cosine
    figures = {"frobenius": float(frobenius), "least_frobenius": float(frobenius)}
    return QuantizationError(
        **figures, cosine=float(cosine), passed=bool(frobenius_ok and cosine_ok)
    )


def _worst(errors: list[QuantizationError]) -> QuantizationError:
    """Takes each figure at its worst, so that a tolerance which allows them passes every part."""
    figures = {
        name: float(worst([getattr(error, name) for error in errors]))
        for name, worst in (("frobenius", np.max), ("least_frobenius", np.max), ("cosine", np.min))
    }
    return max(errors, key=lambda e: (not e.passed, e.frobenius)).model_copy(update=figures)


def _stacked(arrays: list[Array]) -> Array:
    """Stacks them as float64, with a last axis for the two halves of a complex number."""
    whole = np.stack(arrays)
    halves = [whole.real, whole.imag] if whole.dtype.kind == "c" else [whole]
    return np.asarray(np.stack(halves, axis=-1), np.float64)


def finding_of(output: Output, error: QuantizationError, tolerance: Tolerance) -> Finding:
    if error.float_shape is not None:
        said = f"quantizing changes the shape of {output.title}, from {error.float_shape}"
        return Finding.of("shape", said)
    most, lsb = tolerance.frobenius, f"; an LSB is {output.scale:.3g}" if output.scale else ""
    if error.channel is not None:
        return Finding.of(
            "channel",
            f"quantizing loses channel {error.channel} of {output.title}, along axis {error.axis}: "
            f"its relative error is {error.frobenius:.3g} (at most {most}). Its values reach "
            f"{error.peak:.3g}{lsb}",
        )
    figures = (
        f"relative Frobenius error {error.frobenius:.4g} (at most {most}), "
        f"cosine {error.cosine:.4g} (at least {tolerance.cosine})"
    )
    if error.of_spread is not None and most is not None:
        figures = (
            f"its error is {error.of_spread:.3g} of its spread (at most {OF_SPREAD * most:.3g})"
        )
    where = f", in the part that comes from {error.part}" if error.part else ""
    said = f"{output.title} of the quantized model is far from the float one{where}: {figures}"
    return Finding.of("frobenius", said + lsb)
