"""What was computed against what should have been."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig.job import Tolerance
from oprig.result import Element, Output
from oprig.verdict import Finding

Array = NDArray[Any]


def describe(index: int, got: Array, scale: float | None) -> Output:
    return Output(index=index, shape=list(got.shape), dtype=got.dtype.name, scale=scale)


def compare_all(
    got: Sequence[Array],
    want: Sequence[Array],
    scales: Sequence[float | None],
    tolerance: Tolerance,
) -> tuple[list[Output], Finding | None]:
    if len(got) != len(want):
        outputs = [describe(index, array, None) for index, array in enumerate(got)]
        return outputs, Finding("mismatch", f"got {len(got)} outputs, want {len(want)}")
    outputs = [compare(i, got[i], want[i], scales[i], tolerance) for i in range(len(got))]
    wrong = next((output for output in outputs if not output.passed), None)
    return outputs, Finding("mismatch", _explain(wrong, want[wrong.index])) if wrong else None


def compare(
    index: int, got: Array, want: Array, scale: float | None, tolerance: Tolerance
) -> Output:
    output = describe(index, got, scale)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return output.model_copy(update={"passed": False})
    if got.size == 0:
        nothing = {"passed": True, "mismatches": 0, "max_abs_error": 0.0, "least_atol": 0.0}
        return output.model_copy(update=nothing)
    exact = got.dtype.kind in "biu"
    got, want = _as_real(got), _as_real(want)
    with np.errstate(all="ignore"):
        error, excess = (
            _integer_errors(got, want) if exact else _float_errors(got, want, scale, tolerance)
        )
        snr_db = _snr_db(want, error)
    # Where no tolerance would do, the excess is infinite.
    worst = np.argmax(np.where(np.isposinf(excess), error, -1) if exact else excess)
    at = np.unravel_index(worst, got.shape)
    most, mismatches = float(excess.max()), int((excess > tolerance.atol).sum())
    return output.model_copy(
        update={
            "passed": mismatches == 0,
            "mismatches": mismatches,
            "max_abs_error": float(error.max()),
            "max_error_steps": round(float(error.max()) / scale, 3) if scale else None,
            "worst": Element(index=list(map(int, at)), got=got[at].item(), want=want[at].item()),
            "snr_db": snr_db,
            "least_atol": max(0.0, most) if most < math.inf else None,
        }
    )


def past_tolerance(got: Array, want: Array, scale: float | None, tolerance: Tolerance) -> Array:
    """By how much each element is wrong: above 0 only for a mismatch."""
    exact = got.dtype.kind in "biu"
    got, want = _as_real(got), _as_real(want)
    with np.errstate(all="ignore"):
        if exact:
            return _integer_errors(got, want)[0]
        return _float_errors(got, want, scale, tolerance)[1] - tolerance.atol


def _as_real(array: Array) -> Array:
    """Integers as they are, and the rest as float64. A complex number is a pair."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return array if array.dtype.kind in "biu" else array.astype(np.float64)


def _integer_errors(got: Array, want: Array) -> tuple[Array, Array]:
    # Unsigned, since two int64 values can be further apart than int64 or float64 can say.
    distance = np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)
    return np.asarray(distance, np.float64), np.where(distance > 0, math.inf, 0.0)


def _float_errors(
    got: Array, want: Array, scale: float | None, tolerance: Tolerance
) -> tuple[Array, Array]:
    """Each element's error, and how much of it `atol` has to cover."""
    finite = np.isfinite(got) & np.isfinite(want)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    error = np.where(finite, np.abs(got - want), 0.0)
    distance = _in_whole_steps(error, np.maximum(abs(got), abs(want)), scale) if scale else error
    excess = distance - tolerance.qtol * (scale or 0.0) - tolerance.rtol * np.abs(want)
    return error, np.where(finite, excess, np.where(same, -math.inf, math.inf))


def _in_whole_steps(error: Array, magnitude: Array, scale: float) -> Array:
    """Neighbours on the grid are one step apart, whatever float32 made of each of them."""
    steps = np.rint(error / scale)
    on_grid = (steps > 0) & (np.abs(error - steps * scale) <= magnitude * 2.0**-22)
    return np.where(on_grid, steps * scale, error)


def _snr_db(want: Array, error: Array) -> float | None:
    signal = np.square(want[np.isfinite(want)], dtype=np.float64).sum()
    ratio = float(10 * np.log10(signal / np.square(error).sum()))
    return None if math.isnan(ratio) else round(ratio, 2)


def _explain(output: Output, want: Array) -> str:
    if output.worst is None:
        return (
            f"output {output.index} is {output.dtype}{output.shape}, "
            f"want {want.dtype.name}{list(want.shape)}"
        )
    got, wanted = (
        f"{value:.7g}" if isinstance(value, float) else str(value)
        for value in (output.worst.got, output.worst.want)
    )
    return (
        f"output {output.index}: {output.mismatches} of {want.size} elements are wrong; "
        f"at {output.worst.index} got {got}, want {wanted}"
    )
