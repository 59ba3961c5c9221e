"""A quantized model's outputs, against a reference that has followed the device's rounding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.findings import Finding
from oprig.protocol.result import Output
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.links import Judgement, judge
from oprig_workers.judging.reference import Followed, Reference
from oprig_workers.judging.twins import steady_bias

ONLY_ROUNDING = (
    "Each layer is right on the device's own inputs, so this is rounding that has added up. The "
    "job passes without `atol`, `rtol` and `qtol`, which hold it to PyTorch's rounding instead."
)


def with_tables(references: Sequence[Reference], tabled: Sequence[Array]) -> list[Reference]:
    """Following forgives the device a coarse table, so its error counts as one of quantizing."""
    return [
        replace(one, quantized=one.quantized and replace(one.quantized, settled=values))
        for one, values in zip(references, tabled, strict=True)
    ]


def tables_dominate(without: Judgement, with_them: Judgement) -> bool:
    """Whether they double an output's error of quantizing, to more than a hundredth."""
    before, after = (
        [output.quantization.frobenius if output.quantization else 0 for output in one.outputs]
        for one in (without, with_them)
    )
    return any(b > max(2 * a, 0.01) for a, b in zip(before, after, strict=True))


def judge_followed(
    got: Sequence[Array],
    references: Sequence[Reference],
    followed: Followed,
    plain: Judgement,
    tolerance: Tolerance,
    roundings: Sequence[float],
) -> Judgement:
    """`plain` is the judgement against the reference as it rounds by itself."""
    if any(reference.expected is not None for reference in references):
        return plain
    along = following(got, references, followed)
    by_default = Tolerance(
        **tolerance.model_dump(exclude_unset=True, include={"frobenius", "cosine"})
    )
    judgement = judge(got, along, by_default, roundings)
    if tolerance.is_given:
        right = not (judgement.mismatches or followed.fault)
        return _located(
            replace(plain, notes=[ONLY_ROUNDING] * (right and plain.mismatches)), followed
        )
    biases = () if followed.fault else map(_bias, judgement.outputs, got, along)
    bias = next(filter(None, biases), None)
    if judgement.mismatches and _near_enough(plain, followed) and not (bias or followed.biased):
        return _located(plain, followed)
    # A tolerance that is pasted from the result applies to the plain reference.
    pairs = zip(judgement.outputs, plain.outputs, strict=True)
    outputs = [mine.model_copy(update={"least_atol": other.least_atol}) for mine, other in pairs]
    judgement = replace(judgement, outputs=outputs, compared="followed")
    if (bias or followed.biased) and not judgement.mismatches:
        finding = Finding("mismatch", bias or "the outputs are near, but a layer is biased")
        judgement = replace(judgement, findings=[finding, *judgement.findings])
    return _located(judgement, followed)


def _near_enough(plain: Judgement, followed: Followed) -> bool:
    """Whether outputs that are near PyTorch's own pass, though they are not the followed ones.

    In 16 bits, the default tolerance of an output is many steps wide. That excuses a layer whose
    arithmetic a lowering is free to choose, but neither a wrong sum nor a wrong back end.
    """
    within_a_step = all((output.max_error_steps or 0) < 1.5 for output in plain.outputs)
    return not plain.mismatches and (
        within_a_step or bool(followed.fault and not followed.in_a_sum)
    )


def following(
    got: Sequence[Array], references: Sequence[Reference], followed: Followed
) -> list[Reference]:
    given = zip(got, references, followed.ways, strict=True)
    return [replace(reference, followed=_nearest(mine, ways)) for mine, reference, ways in given]


def _nearest(got: Array, ways: Sequence[Array]) -> Array:
    """Of the values that unseen roundings may have led to."""
    own = ways[0]
    if len(ways) == 1 or any((way.shape, way.dtype) != (got.shape, got.dtype) for way in ways):
        return own
    if got.dtype.kind in "biuc":
        return np.where(np.any([got == way for way in ways], axis=0), got, own)
    within = np.clip(got, np.min(ways, axis=0), np.max(ways, axis=0))
    return np.asarray(np.where(np.isfinite(within), within, own), own.dtype)


def _located(judgement: Judgement, followed: Followed) -> Judgement:
    if not followed.fault or judgement.rewritten:
        return judgement
    if not judgement.mismatches:
        note = f"The outputs are within tolerance, though {followed.fault}."
        return replace(judgement, notes=[*judgement.notes, note])
    first, *rest = judgement.findings
    located = Finding("mismatch", f"{first.message}; {followed.fault}")
    return replace(judgement, findings=[located, *rest], at_a_layer=True)


def is_biased(got: Sequence[Array], references: Sequence[Reference]) -> bool:
    return any(map(_mean_steps, got, references))


def _bias(output: Output, got: Array, reference: Reference) -> str | None:
    mean = _mean_steps(got, reference)
    return f"{output.title} is off by a steady {mean:+.2g} steps" if mean else None


def _mean_steps(got: Array, reference: Reference) -> float:
    grid, want = reference.grid, reference.want
    if grid is None or want is None or (got.shape, got.dtype) != (want.shape, want.dtype):
        return 0.0
    mine, theirs = (np.nan_to_num(array.astype(np.float64)) / grid.scale for array in (got, want))
    return steady_bias(mine - theirs, np.rint(theirs) + grid.zero_point, grid)
