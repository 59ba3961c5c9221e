"""The tolerance with which a failed job would pass, if there is one."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from oprig.protocol.result import Output, QuantizationError, Result
from oprig.rules.verdict import FAILURES
from oprig.spelling import in_yaml

Settings = dict[str, float | None]
NONE = "no tolerance would pass"


def passing_tolerance(result: Result) -> str | None:
    found = _search(result)
    if not isinstance(found, dict):
        return found
    wrong = [output for output in result.outputs if output.passed is False]
    return f"would pass with tolerance: {in_yaml(found)}{_applied(result, wrong)}"


def passing_settings(result: Result) -> Settings | None:
    """They are the whole of `tolerance`, and cover every output and every cause."""
    return found if isinstance(found := _search(result), dict) else None


def _search(result: Result) -> Settings | str | None:
    """Text says why there is none."""
    wrong = [output for output in result.outputs if output.passed is False]
    errors = [output.quantization for output in result.outputs if output.quantization]
    poor = [error for error in errors if not error.passed]
    if not (wrong or poor) or any(error.float_shape is not None for error in errors):
        return None
    used = _applied(result, wrong)
    # A job's own `atol` holds for every output, and against PyTorch's own rounding.
    needed = [output.least_atol for output in result.outputs if output.passed is not None]
    if wrong and None in needed:
        return f"{NONE}: shapes, dtypes, integers, inf and nan are exact{used}"
    if other := _other_cause(result, wrong=bool(wrong), poor=len(poor)):
        return f"{NONE} by itself: the job also fails by {other}{used}"
    settings: Settings = result.tolerance.model_dump(exclude_defaults=True)
    if wrong:
        settings["atol"] = _rounded(max(filter(None, needed), default=0.0), ROUND_CEILING)
    return settings | _against_floats(result, poor)


def _applied(result: Result, wrong: list[Output]) -> str:
    if not wrong:
        return ""
    given, output = result.tolerance, wrong[0]
    atol, rtol = output.atol or given.atol or 0, output.rtol or given.rtol or 0
    qtol = given.qtol if output.qtol is None else output.qtol
    return f" (applied: atol {atol:.3g}, rtol {rtol:.3g}, qtol {qtol:g})"


def _other_cause(result: Result, *, wrong: bool, poor: int) -> str | None:
    """One that the outputs' figures do not account for. The lesser causes are in the notes."""
    causes = [c for note in result.notes for c in FAILURES if note.startswith(f"Also {c}: ")]
    causes += [cause for cause in FAILURES if cause == result.cause]
    if causes.count("quantization") > poor:
        return "its accuracy"
    covered = ("quantization", "mismatch") if wrong else ("quantization",)
    return next((cause for cause in causes if cause not in covered), None)


def _against_floats(result: Result, poor: list[QuantizationError]) -> Settings:
    if not poor:
        return {}
    most, least = result.tolerance.frobenius, result.tolerance.cosine
    frobenius = [_rounded(error.frobenius, ROUND_CEILING) for error in poor]
    cosine = [_rounded(error.cosine, ROUND_FLOOR) for error in poor]
    # `frobenius` is given even where it stays, as that turns off the check of the spread.
    return {
        "frobenius": _loosest([most, *frobenius], sign=1),
        "cosine": _loosest([least, *cosine], sign=-1),
    }


def _loosest(bounds: list[float | None], sign: int) -> float | None:
    given = [sign * bound for bound in bounds if bound is not None]
    return sign * max(given) if len(given) == len(bounds) else None


def _rounded(value: float, direction: str) -> float | None:
    """Three digits, rounded to the side on which the figure still passes."""
    if not math.isfinite(value):
        return None
    return float(Context(prec=3, rounding=direction).create_decimal_from_float(value))
