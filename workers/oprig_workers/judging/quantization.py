"""The quantized model against the float one: each part of an output, on its own scale."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Output, QuantizationError
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.reference import Parts, Quantized

# A part that calibration has seen at this many steps has a grid that suits it.
RESOLVED_STEPS = 8
# Where the float model's sum cancels, the quantized one's leaves a step or so of its terms.
CANCELLED_STEPS = 2
# An offset that all elements share makes any error look small beside their length. So by default
# an error is also too large if it is past both these shares: of the spread, and of the length.
OF_SPREAD, OF_LENGTH = 0.2, 0.04
FEWEST_FOR_A_SPREAD = 8


@dataclass
class _Part:
    """All that is needed of a part's elements, however many samples they come from."""

    size: int = 0
    squared_error: float = 0.0
    squared_got: float = 0.0
    squared_want: float = 0.0
    squared_reach: float = 0.0
    product: float = 0.0
    mean_want: float = 0.0
    squared_spread: float = 0.0
    peak_got: float = 0.0
    peak_want: float = 0.0

    def add(self, got: Array, want: Array, reach: Array) -> None:
        if not got.size:
            return
        mean, size = want.mean(), self.size + got.size
        shift = mean - self.mean_want
        self.squared_spread += _squared(want - mean) + shift**2 * self.size * got.size / size
        self.mean_want += shift * got.size / size
        self.size = size
        self.squared_error += _squared(got - want)
        self.squared_got += _squared(got)
        self.squared_want += _squared(want)
        self.squared_reach += _squared(reach)
        self.product += float(got @ want)
        self.peak_got = float(np.maximum(self.peak_got, np.abs(got).max()))
        self.peak_want = float(np.maximum(self.peak_want, np.abs(want).max()))

    def rms(self, squared: float) -> float:
        return math.sqrt(squared / self.size)


class Pile:
    """One output of a quantized model, over any number of samples."""

    def __init__(self, grid: Grid | None) -> None:
        self._grid = grid
        self._first: Quantized | None = None
        self._parts: dict[str | None, _Part] = defaultdict(_Part)
        self.is_even = True
        """Its shape is the same in all samples, before and after quantizing."""

    def add(self, output: Quantized) -> None:
        self._first = first = self._first or output
        self.is_even &= first.values.shape == output.values.shape == output.rewritten.shape
        if not self.is_even:
            return
        values = output.values if output.settled is None else output.settled
        got, want = _flat(values), _flat(output.rewritten)
        reach = np.nan_to_num(np.resize(_flat(output.reach), want.shape), posinf=0)
        if output.is_index:
            # An index is right or wrong, however near it is.
            got, want = (got != want).astype(np.float64), np.zeros_like(want)
        elif grid := self._grid:
            want = np.nan_to_num(want, nan=0, posinf=grid.highest, neginf=grid.lowest)
        else:
            agreed = ~np.isfinite(want) & ((got == want) | np.isnan(want))
            got[agreed] = want[agreed] = 0
        with np.errstate(all="ignore"):
            for name, where in _places(None if output.is_index else output.parts):
                self._parts[name].add(got[where], want[where], reach[where])

    def error(self, tolerance: Tolerance, rounding: float) -> QuantizationError | None:
        """The worst part's. None where the float output is zero, and the quantized one too."""
        if not (self._first and self.is_even):
            return None
        step = self._grid.scale if self._grid else 0.0
        exact = self._first.rewritten.dtype.kind in "biu"
        residue = 0.0 if exact else CANCELLED_STEPS * self._first.coarsest_step
        errors = []
        for name, part in self._parts.items():
            if not part.size:
                continue
            if self._first.is_index:
                return _judged(part.rms(part.squared_error), 1.0, tolerance)
            if part.peak_want <= rounding:
                error = _against_zero(part, residue, tolerance)
            else:
                error = _against_values(part, step, tolerance)
            errors += [error.model_copy(update={"part": name})] if error else []
        return _worst(errors)


def quantization_error(
    output: Quantized, grid: Grid | None, tolerance: Tolerance, rounding: float
) -> QuantizationError | None:
    """Of one sample."""
    if output.values.shape != output.rewritten.shape:
        return changed_shape(output.rewritten)
    (pile := Pile(grid)).add(output)
    return pile.error(tolerance, rounding)


def changed_shape(original: Array) -> QuantizationError:
    shape = list(original.shape)
    return QuantizationError(frobenius=math.inf, cosine=0.0, passed=False, float_shape=shape)


def _places(parts: Parts | None) -> Iterator[tuple[str | None, Any]]:
    if parts is None:
        yield None, slice(None)
        return
    numbers = parts.numbers.ravel()
    ends = np.cumsum(np.bincount(numbers, minlength=len(parts.names)))
    yield from zip(parts.names, np.split(np.argsort(numbers), ends), strict=False)


def _against_zero(part: _Part, residue: float, tolerance: Tolerance) -> QuantizationError | None:
    """Zeros have no length, so the error is a share of what calibration has seen, or of a unit."""
    if part.peak_got <= residue:
        return None
    frobenius = part.rms(part.squared_error) / (max(part.rms(part.squared_reach), residue) or 1)
    return _judged(frobenius, 1.0, tolerance)


def _against_values(part: _Part, step: float, tolerance: Tolerance) -> QuantizationError:
    error, length = part.rms(part.squared_error), part.rms(part.squared_want)
    if length <= step and part.rms(part.squared_reach) >= RESOLVED_STEPS * step:
        # These inputs leave it near zero, as an empty picture does a detector's scores.
        return _judged(error / (RESOLVED_STEPS * step), 1.0, tolerance)
    cosine = part.product / part.size / (part.rms(part.squared_got) or 1) / length
    judged = _judged(error / length, min(cosine, 1.0), tolerance)
    by_default = "frobenius" not in tolerance.model_fields_set
    spread = part.rms(part.squared_spread)
    varies = part.size >= FEWEST_FOR_A_SPREAD and spread > step
    if (
        by_default
        and varies
        and judged.passed
        and error > max(OF_SPREAD * spread, OF_LENGTH * length)
    ):
        return judged.model_copy(update={"passed": False, "of_spread": error / spread})
    return judged


def _judged(frobenius: float, cosine: float, tolerance: Tolerance) -> QuantizationError:
    near = tolerance.frobenius is None or frobenius <= tolerance.frobenius
    parallel = tolerance.cosine is None or cosine >= tolerance.cosine
    return QuantizationError(frobenius=frobenius, cosine=cosine, passed=near and parallel)


def _worst(errors: list[QuantizationError]) -> QuantizationError | None:
    """With each figure at its worst, so that a tolerance which allows them passes every part."""
    if not errors:
        return None
    worst = max(errors, key=lambda error: (not error.passed, error.frobenius))
    frobenius = float(np.max([error.frobenius for error in errors]))
    cosine = float(np.min([error.cosine for error in errors]))
    return worst.model_copy(update={"frobenius": frobenius, "cosine": cosine})


def _flat(array: Array) -> Array:
    halves = [array.real, array.imag] if array.dtype.kind == "c" else [array]
    return np.concatenate([half.astype(np.float64).ravel() for half in halves])


def _squared(values: Array) -> float:
    return float(values @ values)


def explain(output: Output, error: QuantizationError, tolerance: Tolerance) -> str:
    if error.float_shape is not None:
        return f"quantizing changes the shape of {output.title}, from {error.float_shape}"
    where = f", in the part that comes from {error.part}" if error.part else ""
    if error.of_spread is not None:
        figures = f"its error is {error.of_spread:.3g} of its spread (at most {OF_SPREAD})"
    else:
        figures = (
            f"relative Frobenius error {error.frobenius:.4g} (at most {tolerance.frobenius}), "
            f"cosine {error.cosine:.4g} (at least {tolerance.cosine})"
        )
    step = f"; a step is {output.scale:.3g}" if output.scale else ""
    return (
        f"{output.title} of the quantized model is far from the float one{where}: {figures}{step}"
    )
