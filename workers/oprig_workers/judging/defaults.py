"""Gives an output its tolerance. Each number in the job replaces its default, and no other."""

import ml_dtypes
import numpy as np

from oprig.job.criteria import Tolerance
from oprig.rules.bounds import Bounds
from oprig_workers.judging.reference import Reference
from oprig_workers.tensors.arrays import Array

# Back ends specify their nonlinear functions to about this accuracy.
DEFAULT_RTOL = 1e-3
# However large an output is, no more than this is forgiven, unless floats are coarser there.
MAX_DEFAULT_ATOL = 1e-3
# The largest of a few hundred normal values is about this many times their median size.
MEDIANS = 4
# Two machines may dequantize one integer to floats that are this far apart.
DEQUANTIZE_RTOL = 2.0**-22


def applying(tolerance: Tolerance, defaults: Bounds) -> Bounds:
    given = {
        name: getattr(tolerance, name)
        for name in tolerance.model_fields_set & {"atol", "rtol", "qtol"}
    }
    return defaults._replace(**{name: value for name, value in given.items() if value is not None})


def default_bounds(want: Array, reference: Reference) -> Bounds:
    scale = reference.scale
    if reference.exact:
        foreign = reference.expected is not None and want.dtype.kind == "f"
        return Bounds(0.0, DEQUANTIZE_RTOL if foreign else 0.0, 0.0, scale)
    if reference.in_lsbs or (scale and reference.layerwise and not reference.is_overruled):
        # The layer-wise check has allowed for tables and multipliers, each in its own layer.
        return Bounds(0.0, 0.0, 1.0, scale)
    return float_bounds(want, scale)


def float_bounds(want: Array, scale: float | None) -> Bounds:
    if want.dtype.kind in "biu":
        return Bounds(0.0, 0.0, 1.0, None)
    floats = ml_dtypes.finfo(want.dtype)  # type: ignore[no-untyped-call]
    atol, rtol = min(DEFAULT_RTOL * _size(want, scale), MAX_DEFAULT_ATOL), DEFAULT_RTOL
    # A last place of an 8-bit float is up to a quarter of its value, which is no rounding error.
    if floats.bits > 8:
        atol, rtol = max(atol, float(floats.smallest_subnormal)), max(rtol, float(floats.eps))
    return Bounds(atol, rtol, 1.0, scale)


def _size(want: Array, scale: float | None) -> float:
    """A quantized output errs in proportion to its range. In floats, an outlier must not count."""
    sizes = np.abs(want if want.dtype.kind == "c" else want.astype(np.float64)).ravel()
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 0.0
    return float(sizes.max()) if scale else MEDIANS * float(np.median(sizes, overwrite_input=True))
