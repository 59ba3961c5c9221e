"""Compares one array with another."""

import math
from functools import partial
from typing import Any

import numpy as np

from oprig.protocol.result import Element, Output
from oprig.rules.bounds import Bounds
from oprig_workers.tensors.arrays import Array, dtype_name


def describe(index: int, got: Array, scale: float | None, **figures: Any) -> Output:
    dtype = dtype_name(got.dtype)
    return Output(index=index, shape=list(got.shape), dtype=dtype, scale=scale, **figures)


def compare(index: int, got: Array, want: Array, bounds: Bounds) -> Output:
    output = partial(describe, index, got, bounds.scale, atol=bounds.atol, rtol=bounds.rtol)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return output(passed=False)
    if got.size == 0:
        return output(passed=True, mismatches=0, max_abs_error=0.0, least_atol=0.0)
    exact = bounds.is_exact(got)
    got, want = _as_real(got), _as_real(want)
    error, needed = _errors(got, want, bounds)
    at = np.unravel_index((error if exact else needed).argmax(), got.shape)
    most, mismatches = float(needed.max()), int(np.count_nonzero(needed > bounds.atol))
    largest, finite = float(error.max()), want[np.isfinite(want)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    return output(
        passed=mismatches == 0,
        mismatches=mismatches,
        max_abs_error=largest,
        max_error_steps=round(largest / bounds.scale, 3) if bounds.scale else None,
        worst=Element(index=list(map(int, at)), got=got[at].item(), want=want[at].item()),
        weak=_zeros_would_pass(want, max(-low, high), bounds),
        span=high - low,
        snr_db=_snr_db(finite, error),
        least_atol=max(0.0, most) if most < math.inf else None,
    )


def _zeros_would_pass(want: Array, peak: float, bounds: Bounds) -> bool:
    # Most outputs have a value so far from zero that no rounding to whole LSBs could matter.
    if peak / 2 > bounds.atol + bounds.qtol * (bounds.scale or 0) + bounds.rtol * peak:
        return False
    return bool((_errors(np.zeros_like(want), want, bounds)[1] <= bounds.atol).all())


def least_passing_atol(got: Array, want: Array, bounds: Bounds) -> float | None:
    """Gives `least_atol` alone, and None unless the arrays pass. Its message is the slow part."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return None
    most = float(_errors(_as_real(got), _as_real(want), bounds)[1].max(initial=0))
    return most if most <= bounds.atol and most < math.inf else None


def past_tolerance(got: Array, want: Array, bounds: Bounds) -> Array:
    """Says by how much each element is past its tolerance. Only a mismatch is above 0."""
    error, needed = _errors(_as_real(got), _as_real(want), bounds)
    return error if bounds.is_exact(got) else needed - bounds.atol


def _as_real(array: Array) -> Array:
    """Keeps integers, and converts the rest to float64. A complex number becomes a pair."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return array if array.dtype.kind in "biu" else array.astype(np.float64)


def _errors(got: Array, want: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Returns each element's error, and how much of it `atol` has to cover."""
    with np.errstate(all="ignore"):
        if bounds.is_exact(got):
            # Unsigned, since two int64 values can be further apart than int64 or float64 can say.
            high, low = (pick(got, want).astype(np.uint64) for pick in (np.maximum, np.minimum))
            return np.asarray(high - low, np.float64), np.where(high != low, math.inf, 0.0)
        got, want = (array.astype(np.float64, copy=False) for array in (got, want))
        needed = bounds.needed_atol(got, want)
        return np.where(np.isfinite(needed), np.abs(got - want), np.maximum(needed, 0)), needed


def _snr_db(finite: Array, error: Array) -> float | None:
    with np.errstate(all="ignore"):
        signal = np.square(finite, dtype=np.float64).sum()
        ratio = float(10 * np.log10(signal / np.square(error).sum()))
    return None if math.isnan(ratio) else round(ratio, 2)


def difference(output: Output, want: Array) -> str:
    """Says how an output that did not pass is wrong."""
    if output.worst is None:
        return (
            f"{output.title} is {output.dtype}{output.shape}, "
            f"want {want.dtype.name}{list(want.shape)}"
        )
    got, wanted = _told_apart(output.worst.got, output.worst.want)
    return (
        f"{output.title}: {output.mismatches} of {want.size} elements are wrong; "
        f"at {output.worst.index} got {got}, want {wanted}"
    )


def _told_apart(got: float, want: float) -> tuple[str, str]:
    """Seven digits are too few for two neighbours among the float32 values."""
    for digits in range(7, 18):
        one, other = (f"{x:.{digits}g}" if isinstance(x, float) else str(x) for x in (got, want))
        if one != other:
            break
    return one, other
