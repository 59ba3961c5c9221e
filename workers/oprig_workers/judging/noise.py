"""How much of a mismatch rounding could account for."""

from collections.abc import Sequence

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Output
from oprig.rules.bounds import Bounds
from oprig.rules.symptom import is_noise
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.compare import past_tolerance
from oprig_workers.judging.links import Judgement


def weigh(
    judgement: Judgement, got: Sequence[Array], spreads: Sequence[Array], tolerance: Tolerance
) -> tuple[list[Output], str]:
    """Give the outputs with their noise, and a note on all of them."""
    outputs = list(judgement.outputs)
    for index, (mine, want, moved) in enumerate(zip(got, judgement.wants, spreads, strict=False)):
        output = outputs[index]
        if output.worst and not output.rewritten and want is not None:
            excess = past_tolerance(mine, want, Bounds.of(output, tolerance))
            allowed = moved[..., None] if mine.dtype.kind == "c" else moved
            noise = {"noise": float(moved.max()), "beyond_noise": int((excess > allowed).sum())}
            outputs[index] = output.model_copy(update=noise)
    if is_noise(outputs):
        return outputs, "Rounding inside the graph could account for every mismatch."
    return outputs, "Rounding inside the graph cannot account for the mismatch."


def distance(one: Array, other: Array) -> Array:
    if one.shape != other.shape:
        return np.full(other.shape, np.inf)
    with np.errstate(all="ignore"):
        apart = np.abs(one.astype(np.complex128) - other.astype(np.complex128))
        same = (one == other) | ((one != one) & (other != other))
    return np.where(same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))
