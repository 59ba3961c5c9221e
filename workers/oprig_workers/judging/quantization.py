"""The quantized model against the float one: each part of an output, on its own scale."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oprig.job.schema import Tolerance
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


class _Part(NamedTuple):
    got: Array
    want: Array
    reach: Array


def quantization_error(
    output: Quantized, grid: Grid | None, tolerance: Tolerance, rounding: float
) -> QuantizationError | None:
    """The worst part's error. None where the float output is zero, and the quantized one too."""
    if output.values.shape != output.rewritten.shape:
        return changed_shape(output.rewritten)
    exact = output.rewritten.dtype.kind in "biu"
    values = output.values if output.settled is None else output.settled
    got, want = _flat(values), _flat(output.rewritten)
    reach = np.resize(_flat(output.reach), want.shape)
    if output.is_index:
        # An index is right or wrong, however near it is.
        return _judged(_rms(got != want), 1.0, tolerance) if got.size else None
    if grid:
        want = np.nan_to_num(want, nan=0, posinf=grid.highest, neginf=grid.lowest)
    else:
        agreed = ~np.isfinite(want) & ((got == want) | np.isnan(want))
        got[agreed] = want[agreed] = 0
    step = grid.scale if grid else 0.0
    residue = 0.0 if exact else CANCELLED_STEPS * output.coarsest_step
    errors = []
    for name, where in _places(output.parts):
        part = _Part(got[where], want[where], np.nan_to_num(reach[where], posinf=0))
        with np.errstate(all="ignore"):
            if _peak(part.want) <= rounding:
                error = _against_zero(part, residue, tolerance)
            else:
                error = _against_values(part, step, tolerance)
        errors += [error.model_copy(update={"part": name})] if error else []
    return _worst(errors)


def together(samples: Sequence[Quantized | None]) -> Quantized | None:
    """One output of many samples as one. None if its shape is not the same in all."""
    every = list(filter(None, samples))
    if len({array.shape for one in every for array in (one.values, one.rewritten)}) != 1:
        return None

    def stacked(name: str) -> Any:
        arrays = [getattr(one, name) for one in every]
        return None if arrays[0] is None else np.stack(arrays)

    arrays = {name: stacked(name) for name in ("rewritten", "values", "reach", "settled")}
    parts = every[0].parts
    repeated = parts and replace(parts, numbers=np.stack([parts.numbers] * len(every)))
    return replace(every[0], parts=repeated, **arrays)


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
    if _peak(part.got) <= residue:
        return None
    frobenius = _rms(part.got - part.want) / (max(_rms(part.reach), residue) or 1)
    return _judged(frobenius, 1.0, tolerance)


def _against_values(part: _Part, step: float, tolerance: Tolerance) -> QuantizationError:
    error, length = _rms(part.got - part.want), _rms(part.want)
    if length <= step and _rms(part.reach) >= RESOLVED_STEPS * step:
        # These inputs leave it near zero, as an empty picture does a detector's scores.
        return _judged(error / (RESOLVED_STEPS * step), 1.0, tolerance)
    cosine = float(np.mean(part.got / (_rms(part.got) or 1) * (part.want / length)))
    judged = _judged(error / length, min(cosine, 1.0), tolerance)
    by_default = "frobenius" not in tolerance.model_fields_set
    spread = _rms(part.want - part.want.mean())
    varies = part.want.size >= FEWEST_FOR_A_SPREAD and spread > step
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


def _peak(values: Array) -> float:
    return float(np.abs(values).max(initial=0))


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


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
