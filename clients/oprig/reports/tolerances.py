"""Finds the tolerance with which a failed job would pass, unless it would hide a fault or a
loss."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from oprig.job.metrics import TITLES, write_figure
from oprig.protocol.findings import Finding
from oprig.protocol.result import Output, QuantizationError, Result, SampleSummary
from oprig.reports.checks import FAULTS
from oprig.rules.changes import is_unfinished
from oprig.spelling import in_yaml

Settings = dict[str, float | None]
NONE = "no tolerance would pass"
WITHHELD = "no tolerance is offered"
ABOUT_TOLERANCES = ("mismatch", "quantization")
LEAST_AGREEMENT = 0.95
# A tolerance above this share of an output's range would let a useless output pass.
LARGEST_SHARE = 0.1


def describe_tolerance(result: Result, job: Mapping[str, Any]) -> str | None:
    found = find_tolerance(result, job)
    if found is None:
        return None
    words = found if isinstance(found, str) else f"would pass with tolerance: {in_yaml(found)}"
    return words + _applied(result)


def find_tolerance(result: Result, job: Mapping[str, Any]) -> Settings | str | None:
    """Returns a whole `tolerance` that covers every output and finding, or why there is none.

    None for a job whose findings have nothing to do with a tolerance.
    """
    if not any(finding.cause in ABOUT_TOLERANCES for finding in result.findings):
        return None
    if objection := _objection(result):
        return objection
    changes = _against_floats(result)
    if any(finding.cause == "mismatch" for finding in result.findings):
        # A job's own `atol` holds for every output.
        needed = [output.least_atol for output in result.outputs if output.passed is not None]
        if None in needed:
            return f"{NONE}: shapes, dtypes, integers, inf and nan are exact"
        if not any(needed):
            return f"{WITHHELD}: the outputs' figures do not account for the mismatch"
        atol = changes["atol"] = _rounded(max(filter(None, needed)), ROUND_CEILING)
        for output in result.outputs:
            is_limited = result.compared == "expected" or "int" in output.dtype
            if is_limited and (width := _range_of(output)) and atol > LARGEST_SHARE * width:
                return f"{WITHHELD}: it would be {atol / width:.0%} of the range of {output.title}"
    if not changes:
        return f"{WITHHELD}: the outputs' figures do not account for the failure"
    # A result does not say which keys the job gave, and one may be equal to the usual default.
    given = job.get("tolerance")
    own = result.tolerance.model_dump(exclude_defaults=True)
    return own | (given if isinstance(given, dict) else {}) | changes


def _objection(result: Result) -> str | None:
    if is_unfinished(result):
        return f"{WITHHELD}: the job ran out of time, so there may be larger errors"
    if any(output.explained_by for output in result.outputs):
        return f"{WITHHELD}: it would hide the cause"
    if loss := _measured_loss(result.samples):
        return f"{WITHHELD}: it would hide that {loss}"
    if any(error.float_shape is not None for error in _quantization_errors(result)):
        return f"{WITHHELD}: {FAULTS['shape']}"
    for finding in result.findings:
        if finding.cause not in ABOUT_TOLERANCES:
            return f"{NONE} by itself: the job also fails by {finding.cause}"
        if finding.kind and not (finding.rule and finding.rule.tolerable):
            return f"{WITHHELD}: {FAULTS.get(finding.kind, finding.kind)}"
    # Without kinds, a failure of quantization that no output accounts for is of its accuracy.
    poor = [error for error in _quantization_errors(result) if not error.passed]
    if sum(map(_is_untyped_quantization, result.findings)) > len(poor):
        return f"{NONE} by itself: the job also fails by its accuracy"
    return None


def _range_of(output: Output) -> float | None:
    """Integers without a scale are exact, whatever the tolerance."""
    if output.dtype in ("int8", "uint8"):
        return 255 if output.scale else None
    if "int" in output.dtype and not output.scale:
        return None
    if output.span is None:
        # An older result has only the worst element to go by.
        return abs(output.worst.want) if output.worst else None
    # Against a reference of zeros, any error is the whole output.
    return output.span or output.max_abs_error


def _is_untyped_quantization(finding: Finding) -> bool:
    return finding.cause == "quantization" and finding.kind is None


def _measured_loss(samples: SampleSummary | None) -> str | None:
    if samples is None:
        return None
    if (accuracy := samples.accuracy) is None:
        if samples.agreement is not None and samples.agreement < LEAST_AGREEMENT:
            return f"only {samples.agreement:.2%} of the samples agree with the float model"
        return None
    # A model that came quantized has no float form.
    before = accuracy.quantized if accuracy.float is None else accuracy.float
    if before is not None and accuracy.device is not None and accuracy.device < before:
        figures = (write_figure(samples.metric, value) for value in (before, accuracy.device))
        return "the {} drops from {} to {} on the device".format(TITLES[samples.metric], *figures)
    return None


def _quantization_errors(result: Result) -> list[QuantizationError]:
    return [output.quantization for output in result.outputs if output.quantization]


def _against_floats(result: Result) -> Settings:
    """Loosens only the bounds that an output is past. A NaN is past any."""
    poor = [error for error in _quantization_errors(result) if not error.passed]
    most, least = result.tolerance.frobenius, result.tolerance.cosine
    changes: Settings = {}
    needed = [error.least_frobenius or error.frobenius for error in poor]
    if most is not None and not all(figure <= most for figure in needed):
        changes["frobenius"] = _loosest(needed, ROUND_CEILING)
    if least is not None and any(not error.cosine >= least for error in poor):
        changes["cosine"] = _loosest([error.cosine for error in poor], ROUND_FLOOR)
    return changes


def _loosest(figures: list[float], direction: str) -> float | None:
    if not all(map(math.isfinite, figures)):
        return None
    return _rounded(max(figures) if direction == ROUND_CEILING else min(figures), direction)


def _rounded(value: float, direction: str) -> float:
    """Rounds to three digits, to the side on which the figure still passes."""
    return float(Context(prec=3, rounding=direction).create_decimal_from_float(value))


def _applied(result: Result) -> str:
    wrong: Output | None = next((one for one in result.outputs if one.passed is False), None)
    if wrong is None:
        return ""
    given = result.tolerance
    atol, rtol = wrong.atol or given.atol or 0, wrong.rtol or given.rtol or 0
    qtol = given.qtol if wrong.qtol is None else wrong.qtol
    return f" (applied: atol {atol:.3g}, rtol {rtol:.3g}, qtol {qtol:g})"
