"""Explains a result in the same words for the terminal, an assertion and a CI report."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from oprig.protocol.records import JobRecord, RunRecord
from oprig.protocol.result import LESSER_FINDING, Explanation, HostOp, KnownFault, Output, Result
from oprig.reports.checks import is_model
from oprig.reports.numbers import describe_error, describe_weak, layer_table
from oprig.reports.programs import program_details
from oprig.reports.tolerances import describe_tolerance

MOST_LISTED = 8
MOST_NAMED = 3
UNCHECKED = "pass unchecked"


def describe_outcome(job: JobRecord) -> str:
    """A pass in which no number was checked must not read like one in which all were right."""
    unchecked = job.result and job.verdict == "pass" and job.result.checks.numbers is None
    return UNCHECKED if unchecked else job.outcome


def tally(run: RunRecord) -> str:
    counts = Counter(describe_outcome(job).partition("/")[0] for job in run.jobs)
    return ", ".join(f"{count} {word}" for word, count in counts.most_common())


def is_troubled(job: JobRecord) -> bool:
    return job.failed or job.verdict == "error"


def explain(result: Result, job: Mapping[str, Any] | None = None) -> list[str]:
    """Says what went wrong, where, and which tolerance would pass in place of the job's."""
    lines = [result.message, *lesser_findings(result)]
    if result.delegation:
        lines += _describe_host_ops(result.delegation.host_ops)[:MOST_LISTED]
    wrong = [output for output in result.outputs if output.passed is False]
    lines += [_explain_output(output) for output in wrong[:MOST_LISTED] if output.worst]
    lines += filter(None, [describe_tolerance(result, job or {})])
    lines += describe_explanation(result.explanation) if result.explanation else []
    lines += describe_remedy(result)
    return lines + note_lines(result)


def _describe_host_ops(host_ops: Iterable[HostOp]) -> list[str]:
    layers: dict[str, dict[str, None]] = {}
    for one in host_ops:
        own = layers.setdefault(f"on the CPU: {one.op}: {one.reason}", {})
        own |= {f"`{one.layer}`": None} if one.layer else {}
    return [f"{line} (in {_some_of([*own])})" if own else line for line, own in layers.items()]


def lesser_findings(result: Result) -> list[str]:
    return [f"also {finding.cause}: {finding.message}" for finding in result.findings[1:]]


def notes_of(result: Result) -> list[str]:
    """Leaves out the notes that repeat a finding."""
    return [note for note in result.notes if not (result.findings and LESSER_FINDING.match(note))]


def note_lines(result: Result) -> list[str]:
    return [f"note: {note}" for note in notes_of(result)]


def details(job: JobRecord) -> list[str]:
    """Returns the lines of plain text that follow a job's checks and its explanation."""
    # A model's line about its numbers says this.
    weak = "" if is_model(job) else describe_weak(job)
    return ([f"weak: {weak}"] if weak else []) + program_details(job) + layer_table(job)


def shared_notes(jobs: Iterable[JobRecord]) -> list[tuple[str, str]]:
    """Lists once each note of the passes that are no models, with the jobs that have it."""
    names: dict[str, dict[str, None]] = {}
    for job in jobs:
        if job.result and job.verdict == "pass" and not is_model(job):
            for note in job.result.notes:
                names.setdefault(note, {})[job.name] = None
    return [(note, _some_of(list(own))) for note, own in names.items()]


def _some_of(names: list[str]) -> str:
    more = len(names[MOST_NAMED:])
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more else "")


def describe_fault(fault: KnownFault) -> str:
    fixed = f"{fault.mended_in} fixes it" if fault.mended_in else "no release is known to fix it"
    seen = f"It is in {', '.join(fault.versions)}; {fixed}."
    return f"known fault {fault.name}: {fault.summary}. {seen} {fault.evidence}"


def describe_remedy(result: Result) -> list[str]:
    """Names the known fault that a job has met, the workaround that was tried, and any advice."""
    lines = [describe_fault(result.known_fault)] if result.known_fault else []
    changes = [("workaround", result.way_out), *(("advice", one) for one in result.advice)]
    for kind, change in changes:
        if change:
            untried = "" if change.tried else " This has not been run."
            lines += [f"{kind}: {change.summary}{untried} Put this in the job:"]
            lines += [f"  {line}" for line in change.paste.splitlines()]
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
