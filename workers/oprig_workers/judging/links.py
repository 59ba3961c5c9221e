"""Each link of the chain: the user's model, the rewritten one, the quantized one, the device."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.findings import Finding
from oprig.protocol.result import Compared, Output
from oprig.rules.bounds import Bounds
from oprig_workers.cases.arrays import Array
from oprig_workers.judging import quantization
from oprig_workers.judging.compare import compare, describe, difference
from oprig_workers.judging.defaults import bounds_for
from oprig_workers.judging.reference import Quantized, Reference

# What is left of float32's limits, which count as infinities, after a model has scaled them.
AS_GOOD_AS_INFINITE = 1e30


@dataclass(frozen=True)
class Judgement:
    outputs: list[Output]
    wants: list[Array | None]
    """What each output's figures are against."""
    findings: list[Finding]
    compared: Compared = "nothing"
    notes: list[str] = field(default_factory=list)
    at_a_layer: bool = False
    """The mismatch is in the TOSA graph already."""

    @property
    def mismatches(self) -> bool:
        return any(finding.cause == "mismatch" for finding in self.findings)

    @property
    def rewritten(self) -> bool:
        return any(output.rewritten for output in self.outputs)

    @property
    def success(self) -> str:
        """What can be said if there is no finding."""
        unchecked = [output.writes for output in self.outputs if output.passed is None]
        if len(unchecked) == len(self.outputs):
            return "ran to the end; without `expect.outputs`, no number was checked"
        if unchecked:
            written = ", ".join(map(str, unchecked))
            return f"its results are within tolerance; what it writes to {written} was not checked"
        return "every output is within tolerance"


def judge(
    got: Sequence[Array],
    references: Sequence[Reference],
    tolerance: Tolerance,
    roundings: Sequence[float] = (),
) -> Judgement:
    if len(got) != len(references):
        outputs = [describe(index, array, None) for index, array in enumerate(got)]
        counts = Finding("mismatch", f"got {len(got)} outputs, want {len(references)}")
        return Judgement(outputs, [None] * len(got), [counts], _compared(references))
    outputs, wants, mismatches, poor = [], [], [], []
    for index, (array, reference) in enumerate(zip(got, references, strict=True)):
        rounding = roundings[index] if roundings else 0.0
        output, want = _on_device(index, array, reference, tolerance, rounding), reference.want
        if reference.quantized and reference.original is not None:
            output = _before_device(output, reference, tolerance, rounding)
            want = reference.original if output.rewritten else want
            if (error := output.quantization) and not error.passed:
                poor.append(Finding("quantization", quantization.explain(output, error, tolerance)))
        if output.passed is False and want is not None:
            mismatches.append((not output.rewritten, index, _mismatch(output, want)))
        outputs.append(output)
        wants.append(want)
    first = [Finding("mismatch", min(mismatches)[-1])] if mismatches else []
    return Judgement(outputs, wants, first + poor, _compared(references))


def _compared(references: Sequence[Reference]) -> Compared:
    if any(reference.expected is not None for reference in references):
        return "expected"
    return "reference" if any(one.original is not None for one in references) else "nothing"


def _on_device(
    index: int, got: Array, reference: Reference, tolerance: Tolerance, rounding: float
) -> Output:
    if (want := reference.want) is None:
        output = describe(index, got, reference.scale)
    elif reference.exact and not tolerance.is_given:
        scale = 1.0 if reference.in_steps else reference.scale
        # The job's floats were dequantized by somebody else's arithmetic.
        last_places = 2.0**-22 * (reference.expected is not None and want.dtype.kind == "f")
        output = compare(index, got, want, Bounds(0.0, last_places, 0.0, scale))
        output = output.model_copy(update={"qtol": 0.0})
    elif reference.in_steps:
        bounds = Bounds(tolerance.atol or 0.0, tolerance.rtol or 0.0, tolerance.qtol, 1.0)
        output = compare(index, got, want, bounds)
    else:
        # On a grid, the rounding of floats is long lost in that of the steps.
        bounds = bounds_for(want, reference.scale, tolerance, 0.0 if reference.grid else rounding)
        if reference.followed is not None and reference.grid and not tolerance.is_given:
            # Following has allowed for tables and multipliers, each in its own layer.
            bounds = bounds._replace(atol=0.0, rtol=0.0)
        output = compare(index, got, want, bounds)
    return output.model_copy(update={"writes": reference.writes})


def _before_device(
    on_device: Output, reference: Reference, tolerance: Tolerance, rounding: float
) -> Output:
    """Add the error of quantizing. Where the rewritten model is wrong, its figures are shown."""
    original, quantized = reference.original, reference.quantized
    assert original is not None
    assert quantized is not None
    if quantized.values.shape != original.shape:
        return on_device.model_copy(update={"quantization": quantization.changed_shape(original)})
    error = quantization.quantization_error(quantized, reference.grid, tolerance, rounding)
    bounds = bounds_for(original, reference.scale, tolerance, rounding)
    output = compare(on_device.index, _as_meant(quantized, original), original, bounds)
    needed = [output.least_atol, on_device.least_atol]
    least = None if None in needed else max(filter(None, needed), default=0.0)
    facts = {"quantization": error, "least_atol": least, "writes": reference.writes}
    shown = on_device if output.passed else output
    return shown.model_copy(update=facts | {"rewritten": not output.passed})


def _as_meant(quantized: Quantized, original: Array) -> Array:
    """The rewritten output, without the changes that Arm's passes make on purpose."""
    rewritten = quantized.rewritten
    if (rewritten.dtype.name, original.dtype.name) == ("int32", "int64"):
        # TOSA has no int64. A value that did not survive the narrowing still shows.
        return rewritten.astype(np.int64)
    alike = (rewritten.shape, rewritten.dtype) == (original.shape, original.dtype)
    if alike and quantized.holds_infinity and original.dtype.kind not in "biuc":
        finite = np.abs(original.astype(np.float64)) < AS_GOOD_AS_INFINITE
        return np.where(finite, rewritten, original)
    return rewritten


def _mismatch(output: Output, want: Array) -> str:
    said = difference(output, want)
    if not output.rewritten:
        return said
    what = "writes" if output.writes else "computes"
    return f"Arm's quantizer changes what the model {what}: {said}"


def expecting(references: Sequence[Reference], expected: Sequence[Array] | None) -> list[Reference]:
    """`expect.outputs` stands for what is returned. What is written keeps its own reference."""
    if expected is None:
        return list(references)
    returned = [reference for reference in references if reference.writes is None]
    if len(returned) != len(expected):
        returned = [Reference()] * len(expected)
    given = [replace(one, expected=array) for one, array in zip(returned, expected, strict=True)]
    return given + [reference for reference in references if reference.writes]
