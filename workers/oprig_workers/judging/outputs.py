"""Judges one sample: the lowering against its reference, and the device against the lowering."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.findings import Finding
from oprig.protocol.result import Output
from oprig.rules.bounds import Bounds
from oprig_workers.judging.bias import Bias, off_by
from oprig_workers.judging.compare import compare, describe, difference, least_passing_atol
from oprig_workers.judging.defaults import DEQUANTIZE_RTOL, applying, default_bounds, float_bounds
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.reference import QuantizedOutput, Reference, Sample
from oprig_workers.tensors.arrays import Array

# What is left of float32's limits, which count as infinities, after a model has scaled them.
AS_GOOD_AS_INFINITE = 1e30
# A tolerance of this many LSBs allows more than rounding. An output that has one is held to it
# alone, and neither to the rule on bias nor to the bound of its own layer.
WIDE_LSBS = 2


class OutputCheck(NamedTuple):
    output: Output
    want: Array | None
    """The output's figures are against this."""
    findings: dict[str, str]
    """This has a message for each kind of finding."""
    bias: Bias = Bias()
    is_wide: bool = False


@dataclass(frozen=True)
class SampleResult:
    sample: Sample
    checks: list[OutputCheck]
    findings: list[Finding]
    layers: Sequence[LayerCheck] = ()
    """These layers are held to their bounds."""

    @property
    def outputs(self) -> list[Output]:
        return [check.output for check in self.checks]


def judge_sample(sample: Sample, tolerance: Tolerance) -> SampleResult:
    got, references, layers = sample.got, sample.answers.references, sample.answers.layers
    if len(got) != len(references):
        checks = [OutputCheck(describe(n, array, None), None, {}) for n, array in enumerate(got)]
        counts = Finding.of("mismatch", f"got {len(got)} outputs, want {len(references)}")
        return SampleResult(sample, checks, [counts])
    checks = [_check_output(sample, index, tolerance) for index in range(len(got))]
    # Each kind of finding keeps the message of the first output that has it.
    messages = {kind: text for check in checks[::-1] for kind, text in check.findings.items()}
    # An output's last layer is excused if its tolerance is wide or `expect.outputs` overrules it,
    # unless an output mismatches anyway.
    output_layers, strict_output_layers = set[str](), set[str]()
    for check, reference in zip(checks, references, strict=True):
        output_layers |= reference.last_layers
        strict_output_layers |= (
            set() if check.is_wide or reference.is_overruled else reference.last_layers
        )
    enforced = [
        layer
        for layer in layers
        if layer.key in strict_output_layers or layer.key not in output_layers
    ]
    wrong = [layer for layer in (layers if "output" in messages else enforced) if layer.is_wrong]
    if wrong:
        kind = "last_layer" if all(layer.key in output_layers for layer in wrong) else "layer"
        messages.pop("bias", None)
        messages[kind] = "; ".join(
            filter(None, [messages.pop("output", None), wrong[0].describe()])
        )
        for check, reference in zip(checks, references, strict=True):
            if any(layer.key in reference.last_layers for layer in wrong):
                raise_least_atol(check.output, tolerance)
    if sample.tosa_fault:
        fault = f"the TOSA graph breaks the specification: {sample.tosa_fault}"
        # Beside a mismatch, it is one more sign of the same wrong lowering.
        kind = "layer" if messages else "run"
        messages[kind] = "; ".join(filter(None, [messages.pop("output", None), fault]))
    return SampleResult(sample, checks, [Finding.of(*pair) for pair in messages.items()], enforced)


def _check_output(sample: Sample, index: int, tolerance: Tolerance) -> OutputCheck:
    got, reference = sample.got[index], sample.answers.references[index]
    check = _against_reference(index, got, reference, tolerance)
    if sample.lowered and (back_end := _against_lowering(sample, index, sample.lowered[index])):
        # What the TOSA graph gives tells whether the lowering is wrong too.
        lowering = _against_reference(index, sample.lowered[index], reference, tolerance)
        shown = check if lowering.findings and not check.output.passed else back_end
        shown.output.least_atol = None
        findings = lowering.findings | back_end.findings
        check = lowering._replace(output=shown.output, want=shown.want, findings=findings)
    if reference.quantized and reference.quantized.rewritten is not reference.original:
        check = _with_rewriting(check, reference, tolerance)
    check.output.writes = reference.writes
    return check


def _against_reference(
    index: int, got: Array, reference: Reference, tolerance: Tolerance
) -> OutputCheck:
    if (want := reference.want(got)) is None:
        return OutputCheck(describe(index, got, reference.scale), None, {})
    # In a quantized output, the rounding of floats is far below one LSB.
    rounding = float if reference.scale or reference.exact else reference.rounding
    output, bounds = _compare(
        index, got, want, default_bounds(want, reference), tolerance, rounding
    )
    output.writes = reference.writes
    findings = {} if output.passed else {"output": difference(output, want)}
    if not (lsbs := _in_lsbs(got, want, reference)):
        return OutputCheck(output, want, findings)
    bias, codes, allowed_lsbs = *lsbs, _tolerance_in_lsbs(want, bounds)
    output.weak |= _is_saturated(codes, reference, allowed_lsbs)
    is_wide = allowed_lsbs >= WIDE_LSBS
    if not (is_wide or findings) and (mean_error := bias.mean_error()):
        findings["bias"] = describe_bias(output, mean_error)
        raise_least_atol(output, tolerance)
    return OutputCheck(output, want, findings, Bias() if is_wide else bias, is_wide)


def _against_lowering(sample: Sample, index: int, lowered: Array) -> OutputCheck | None:
    """Returns None if they are equal. No tolerance applies, as a back end is exact on integers."""
    got, reference = sample.got[index], sample.answers.references[index]
    if (got.shape, got.dtype, got.tobytes()) == (lowered.shape, lowered.dtype, lowered.tobytes()):
        return None
    bounds = Bounds(0.0, DEQUANTIZE_RTOL, 0.0, reference.scale)
    if not (reference.scale or sample.same_kernels):
        bounds = float_bounds(lowered, None)
    output = compare(index, got, lowered, bounds)
    if output.passed:
        return None
    output.writes, output.qtol = reference.writes, 0.0
    said = f"{difference(output, lowered)}, which is what the TOSA graph gives"
    if (lsbs := _in_lsbs(got, lowered, reference)) and (mean_error := lsbs[0].mean_error()):
        said += f"; {describe_bias(output, mean_error)}"
    return OutputCheck(output, lowered, {"back_end": said})


def _with_rewriting(check: OutputCheck, reference: Reference, tolerance: Tolerance) -> OutputCheck:
    """If the model is wrong after Arm's first passes, the output shows that error instead."""
    original, quantized = reference.original, reference.quantized
    assert quantized is not None
    if original is None or quantized.values.shape != original.shape:
        return check
    defaults, meant = (
        float_bounds(original, reference.scale),
        _undo_intended_changes(quantized, original),
    )
    if (needed := least_passing_atol(meant, original, applying(tolerance, defaults))) is not None:
        check.output.least_atol = combine_atols([needed, check.output.least_atol])
        return check
    output, _ = _compare(
        check.output.index, meant, original, defaults, tolerance, reference.rounding
    )
    least = combine_atols([output.least_atol, check.output.least_atol])
    if output.passed:
        check.output.least_atol = least
        return check
    output.writes, output.rewritten, output.least_atol = reference.writes, True, least
    what = "writes" if reference.writes else "computes"
    said = f"Arm's quantizer changes what the model {what}: {difference(output, original)}"
    return check._replace(output=output, want=original, findings=check.findings | {"rewrite": said})


def _compare(
    index: int,
    got: Array,
    want: Array,
    defaults: Bounds,
    tolerance: Tolerance,
    rounding: Callable[[], float],
) -> tuple[Output, Bounds]:
    bounds = applying(tolerance, defaults)
    output = compare(index, got, want, bounds)
    may_cancel = not output.passed and output.least_atol and tolerance.atol is None
    if may_cancel and (atol := rounding()) > bounds.atol:
        bounds = bounds._replace(atol=atol)
        output = compare(index, got, want, bounds)
    output.qtol = None if bounds.qtol == tolerance.qtol else bounds.qtol
    return output, bounds


def _in_lsbs(got: Array, want: Array, reference: Reference) -> tuple[Bias, Array] | None:
    """Returns the bias of a quantized output, and the integers that it should have."""
    qparams = reference.qparams or reference.in_lsbs
    alike = (got.shape, got.dtype) == (want.shape, want.dtype)
    if not (qparams and got.size and alike) or got.dtype.kind == "c":
        return None
    mine, codes = map(_finite, (got, want))
    if reference.qparams:
        mine, codes = (values / qparams.scale + qparams.zero_point for values in (mine, codes))
    whole = np.rint(codes)
    return Bias.of(mine - codes, whole, qparams), whole


def _finite(array: Array) -> Array:
    """Returns it in float64, with zeros in place of infinities and NaNs."""
    values = array.astype(np.float64)
    return np.where(np.isfinite(values), values, 0)


def _tolerance_in_lsbs(want: Array, bounds: Bounds) -> float:
    """Says by how many LSBs the largest value may be off."""
    peak = np.abs(_finite(want)).max()
    return round(bounds.qtol + float(bounds.atol + bounds.rtol * peak) / (bounds.scale or 1), 6)


def _is_saturated(codes: Array, reference: Reference, allowed_lsbs: float) -> bool:
    """Values that are all alike, or all saturated, say little about the weights."""
    qparams = reference.qparams or reference.in_lsbs
    assert qparams is not None
    saturated = np.minimum(codes - qparams.minimum, qparams.maximum - codes) <= allowed_lsbs
    return bool(saturated.all() or (codes.size > 1 and np.ptp(codes) <= allowed_lsbs))


def _undo_intended_changes(quantized: QuantizedOutput, original: Array) -> Array:
    """Returns the rewritten output, without the changes that Arm's passes make on purpose."""
    rewritten = quantized.rewritten
    if (rewritten.dtype.name, original.dtype.name) == ("int32", "int64"):
        # TOSA has no int64. A value that did not survive the narrowing still shows.
        return rewritten.astype(np.int64)
    alike = (rewritten.shape, rewritten.dtype) == (original.shape, original.dtype)
    if alike and quantized.holds_infinity and original.dtype.kind not in "biuc":
        finite = np.abs(original.astype(np.float64)) < AS_GOOD_AS_INFINITE
        return np.where(finite, rewritten, original)
    return rewritten


def raise_least_atol(output: Output, tolerance: Tolerance) -> None:
    """Raises `least_atol` to where the tolerance allows more than rounding."""
    needed = (WIDE_LSBS - Bounds.of(output, tolerance).qtol) * (output.scale or 0)
    output.least_atol = combine_atols([output.least_atol, needed])


def describe_bias(output: Output, mean_error: float) -> str:
    return f"{output.title} is {off_by(mean_error)}"


def combine_atols(needs: Sequence[float | None]) -> float | None:
    """Returns the `atol` that meets them all. None stands for a need that no `atol` meets."""
    return None if None in needs else max(filter(None, needs), default=0.0)
