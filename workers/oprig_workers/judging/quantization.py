"""The quantized model against the float one, by the rules of ExecuTorch's own Arm tests."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig.job import Tolerance
from oprig.result import QuantizationError
from oprig.verdict import Finding
from oprig_workers.judging.grid import Grid

TINY = 1e-8
# An output that points the right way is forgiven a little of its length.
ALIGNED_COSINE = 0.98
FORGIVEN = 0.02


def quantization_error(
    quantized: NDArray[Any], original: NDArray[Any], grid: Grid | None, tolerance: Tolerance
) -> QuantizationError | None:
    """None where the float output is all zeros, as there is then no length to compare with."""
    if quantized.shape != original.shape:
        shape = list(original.shape)
        return QuantizationError(frobenius=math.inf, cosine=0.0, passed=False, float_shape=shape)
    got, want = (_flat(array) for array in (quantized, original))
    if grid:
        want[np.abs(want) < grid.scale] = 0
        want = np.nan_to_num(want, nan=0, posinf=grid.highest, neginf=grid.lowest)
    else:
        agreed = ~np.isfinite(want) & ((got == want) | np.isnan(want))
        got[agreed] = want[agreed] = 0
    if not want.any():
        return None
    with np.errstate(all="ignore"):
        length = float(np.linalg.norm(want))
        frobenius = float(np.linalg.norm(got - want)) / (length + TINY)
        cosine = float(got @ want) / (max(length, TINY) * max(float(np.linalg.norm(got)), TINY))
    aligned = cosine >= max(ALIGNED_COSINE, tolerance.cosine or 0)
    # Near the grid's own step, a relative error says nothing.
    measurable = length > max(TINY, grid.scale * math.sqrt(want.size) if grid else 0)
    near = (
        tolerance.frobenius is None
        or not measurable
        or frobenius - FORGIVEN * aligned <= tolerance.frobenius
    )
    parallel = tolerance.cosine is None or cosine >= tolerance.cosine
    return QuantizationError(frobenius=frobenius, cosine=cosine, passed=near and parallel)


def _flat(array: NDArray[Any]) -> NDArray[np.float64]:
    parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
    return np.concatenate([part.astype(np.float64).ravel() for part in parts])


def explain(index: int, error: QuantizationError, tolerance: Tolerance) -> Finding:
    if error.float_shape is not None:
        message = f"quantizing changes the shape of output {index}, from {error.float_shape}"
        return Finding("quantization", message)
    return Finding(
        "quantization",
        f"output {index} of the quantized model is far from the float one: "
        f"relative Frobenius error {error.frobenius:.4g} (at most {tolerance.frobenius}), "
        f"cosine {error.cosine:.4g} (at least {tolerance.cosine})",
    )
