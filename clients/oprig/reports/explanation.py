"""A result in words: the same for the terminal, an assertion and a CI report."""

import math
from collections import Counter

from oprig.protocol.records import RunRecord
from oprig.protocol.result import Explanation, KnownFault, Output, Result
from oprig.reports.tolerances import passing_tolerance

MOST_LISTED = 8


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
    lines += filter(None, [passing_tolerance(result)])
    lines += describe_explanation(result.explanation) if result.explanation else []
    lines += describe_remedy(result)
    return lines + [f"note: {note}" for note in result.notes]


def describe_fault(fault: KnownFault) -> str:
    mended = f"{fault.mended_in} mends it" if fault.mended_in else "no release is known to mend it"
    seen = f"It is in {', '.join(fault.versions)}; {mended}."
    return f"known fault {fault.name}: {fault.summary}. {seen} {fault.evidence}"


def describe_remedy(result: Result) -> list[str]:
    """The known fault that a job has met, and the way out that was tried."""
    lines = [describe_fault(result.known_fault)] if result.known_fault else []
    if way := result.way_out:
        lines += [f"way out: {way.summary} Put this in the job:"]
        lines += [f"  {line}" for line in way.paste.splitlines()]
    return lines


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
