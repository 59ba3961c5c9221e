"""The tolerance of an output for which the job gives none."""

import ml_dtypes
import numpy as np

from oprig.job.criteria import Tolerance
from oprig.rules.bounds import Bounds
from oprig_workers.cases.arrays import Array

# What the approximations of curves in a back end are held to by their own makers.
SHARE = 1e-3
# However large an output is, no more than this is forgiven, unless floats are coarser there.
MOST_ATOL = 1e-3
# The largest of a few hundred normal values is about this many times their median size.
MEDIANS = 4


def bounds_for(want: Array, scale: float | None, tolerance: Tolerance, rounding: float) -> Bounds:
    atol, rtol = tolerance.atol, tolerance.rtol
    if want.dtype.kind in "biu":
        return Bounds(atol or 0.0, rtol or 0.0, tolerance.qtol, None)
    floats = ml_dtypes.finfo(want.dtype)  # type: ignore[no-untyped-call]
    # A last place of an 8-bit float is up to a quarter of its value, which is no rounding error.
    wide = floats.bits > 8
    if atol is None:
        least = float(floats.smallest_subnormal) * wide
        atol = max(min(SHARE * _size(want, scale), MOST_ATOL), rounding, least)
    if rtol is None:
        rtol = max(SHARE, float(floats.eps) * wide)
    return Bounds(atol, rtol, tolerance.qtol, scale)


def _size(want: Array, scale: float | None) -> float:
    """A quantized output errs in proportion to its range. In floats, an outlier must not count."""
    sizes = np.abs(want if want.dtype.kind == "c" else want.astype(np.float64)).ravel()
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 0.0
    return float(sizes.max()) if scale else MEDIANS * float(np.median(sizes, overwrite_input=True))
