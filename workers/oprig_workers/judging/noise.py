"""Measures how much of a mismatch the rounding of floats could account for."""

from collections.abc import Sequence

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Output
from oprig.rules.bounds import Bounds
from oprig.rules.symptom import is_noise
from oprig_workers.judging.compare import past_tolerance
from oprig_workers.judging.outputs import SampleResult
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.tensors.arrays import Array


def measure(result: SampleResult, outputs: Sequence[Output], tolerance: Tolerance) -> PartialResult:
    """Adds its noise to each wrong output. A layer-wise reference leaves none."""
    outputs, sample = list(outputs), result.sample
    checked = zip(sample.got, result.checks, sample.answers.references, strict=False)
    for index, (got, check, reference) in enumerate(checked):
        output = outputs[index]
        if output.worst and not output.rewritten and check.want is not None:
            moved = reference.noise() if reference.noise else np.zeros(got.shape)
            excess = past_tolerance(got, check.want, Bounds.of(output, tolerance))
            allowed = moved[..., None] if got.dtype.kind == "c" else moved
            noise = {"noise": float(moved.max()), "beyond_noise": int((excess > allowed).sum())}
            outputs[index] = output.model_copy(update=noise)
    note = "Rounding inside the graph cannot account for the mismatch."
    if is_noise(outputs):
        note = "Rounding inside the graph could account for every mismatch."
    return PartialResult(outputs=outputs, notes=[note])


def distance(one: Array, other: Array) -> Array:
    if one.shape != other.shape:
        return np.full(other.shape, np.inf)
    with np.errstate(all="ignore"):
        apart = np.abs(one.astype(np.complex128) - other.astype(np.complex128))
        same = (one == other) | ((one != one) & (other != other))
    return np.where(same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))
