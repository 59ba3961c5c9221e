"""A result in words: the same for the terminal, an assertion and a CI report."""

import math
from collections import Counter
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from oprig.protocol.records import JobRecord, RunRecord
from oprig.protocol.result import Explanation, Output, Result
from oprig.rules.symptom import changes_shape

MOST_LISTED = 8


def outcome(record: JobRecord) -> str:
    """Such as `pass`, `fail/mismatch` or `cancelled`."""
    result = record.result
    return "/".join(filter(None, [result.verdict, result.cause])) if result else record.state


def tally(run: RunRecord) -> str:
    counts = Counter(job.result.verdict if job.result else job.state for job in run.jobs)
    return ", ".join(f"{count} {word}" for word, count in counts.most_common())


def worst_output(result: Result | None) -> Output | None:
    measured = [o for o in result.outputs if o.max_abs_error is not None] if result else []
    return max(measured, key=lambda output: output.max_abs_error or 0, default=None)


def describe_error(output: Output) -> str:
    steps = output.max_error_steps
    in_steps = f" ({steps:.3g} step{'s' * (round(steps, 2) != 1)})" if steps else ""
    return f"{output.max_abs_error:.3g}{in_steps}"


def explain(result: Result) -> list[str]:
    """Say what went wrong, where, and which tolerance would pass."""
    lines = [result.message]
    if result.delegation:
        host_ops = dict.fromkeys((op.op, op.reason) for op in result.delegation.host_ops)
        lines += [f"on the CPU: {op}: {reason}" for op, reason in host_ops][:MOST_LISTED]
    wrong = [output for output in result.outputs if output.passed is False]
    lines += [_explain_output(output) for output in wrong[:MOST_LISTED] if output.worst]
    if wrong:
        lines.append(_passing_atol(result, wrong))
    checked = [output.quantization for output in result.outputs if output.quantization]
    reshaped = changes_shape(result.cause, result.outputs)
    if result.cause == "quantization" and checked and not reshaped:
        frobenius = _rounded(max(error.frobenius for error in checked), ROUND_CEILING)
        cosine = _rounded(min(error.cosine for error in checked), ROUND_FLOOR)
        lines.append(f"would pass with tolerance: {{frobenius: {frobenius}, cosine: {cosine}}}")
    lines += describe_explanation(result.explanation) if result.explanation else []
    return lines + [f"note: {note}" for note in result.notes]


def describe_explanation(explanation: Explanation) -> list[str]:
    ranked = [
        f"{rank}. {layer.step} ({layer.op}) adds a relative error of {layer.error:.3g}"
        for rank, layer in enumerate(explanation.layers[:MOST_LISTED], 1)
    ]
    return [explanation.summary, *ranked, *explanation.notes]


def _explain_output(output: Output) -> str:
    assert output.worst is not None
    return (
        f"{output.title} ({output.dtype}{output.shape}): {output.mismatches} of "
        f"{math.prod(output.shape)} wrong, max error {describe_error(output)}; "
        f"worst at {output.worst.index}: got {output.worst.got}, want {output.worst.want}"
    )


def _passing_atol(result: Result, wrong: list[Output]) -> str:
    given, first = result.tolerance, wrong[0]
    atol, rtol = first.atol or given.atol or 0, first.rtol or given.rtol or 0
    used = f"applied: atol {atol:.3g}, rtol {rtol:.3g}, qtol {given.qtol:g}"
    # A job's own `atol` replaces the default of the outputs that passed, too.
    needed = [output.least_atol for output in result.outputs if output.least_atol is not None]
    if any(output.least_atol is None for output in wrong):
        return f"no tolerance would pass: shapes, dtypes, integers, inf and nan are exact ({used})"
    return f"would pass with tolerance: {{atol: {_rounded(max(needed), ROUND_CEILING)}}} ({used})"


def _rounded(value: float, direction: str) -> str:
    """Three digits, rounded to the side on which the figure still passes."""
    if not math.isfinite(value):
        return "null"
    return f"{float(Context(prec=3, rounding=direction).create_decimal_from_float(value)):g}"
