"""Say how a simulator's outputs differ from the reference model's."""

from collections.abc import Sequence

import numpy as np

from tools.conformance.corpus import Array
from tools.conformance.graph import Spec, is_float


def difference(
    specs: Sequence[Spec], got: Sequence[Array], want: Sequence[Array], *, as_bytes: bool = False
) -> str | None:
    """Describe the first output that is not the same. An NPU gives `as_bytes`: untyped memory."""
    if len(got) != len(want):
        return f"{len(got)} outputs, not {len(want)}"
    for index, (spec, ours, theirs) in enumerate(zip(specs, got, want, strict=True)):
        if as_bytes:
            if ours.nbytes != spec.nbytes:
                return f"output {index} has {ours.nbytes} bytes, not {spec.nbytes}"
            # The U85 writes true as -1, and TOSA does not say how a bool is stored.
            ours = (ours != 0).reshape(spec.shape) if spec.dtype == np.bool_ else spec.view(ours)
        if (ours.dtype, ours.shape) != (spec.dtype, spec.shape):
            return f"output {index} is {ours.dtype}{ours.shape}, not {spec.dtype}{spec.shape}"
        if problem := describe(unequal(ours, theirs), ours, theirs):
            return f"output {index}: {problem}"
    return None


def unequal(got: Array, want: Array) -> Array:
    """Compare bits, so that the sign of a zero counts; but any NaN equals any other."""
    if not is_float(want.dtype):
        return np.asarray(got != want)
    bits = f"u{want.itemsize}"
    return np.asarray((got.view(bits) != want.view(bits)) & ~(np.isnan(got) & np.isnan(want)))


def describe(wrong: Array, got: Array, want: Array) -> str | None:
    positions = np.flatnonzero(wrong)
    if not positions.size:
        return None
    first = positions[0]
    with np.errstate(invalid="ignore"):
        error = np.abs(got.astype(np.float64) - want.astype(np.float64)).ravel()[positions].max()
    return (
        f"{positions.size} of {want.size} differ, by up to {error:g}; "
        f"element {first} is {got.flat[first]}, not {want.flat[first]}"
    )
