"""From what went wrong to a verdict. Workers and the service decide by these same rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from oprig.job.criteria import FailureCause, Xfail
from oprig.job.schema import Job
from oprig.protocol.result import Cause, Result, Verdict

FAILURES: tuple[Cause, ...] = get_args(FailureCause)
LONGEST_MESSAGE = 1000


class Finding(NamedTuple):
    cause: Cause
    message: str


def root_cause(findings: Sequence[Finding], xfail: Xfail | None) -> Finding | None:
    """The first finding that the xfail does not cover, or else the first.

    A failure stands even if something kept a later stage from running.
    """
    order = {cause: rank for rank, cause in enumerate(FAILURES)}

    def rank(finding: Finding) -> tuple[bool, int]:
        return decide(finding.cause, xfail) == "xfail", order.get(finding.cause, len(order))

    return min(findings, key=rank, default=None)


def decide(cause: Cause | None, xfail: Xfail | None) -> Verdict:
    if cause is None:
        return "xpass" if xfail else "pass"
    if xfail and xfail.cause == cause:
        return "xfail"
    if cause not in FAILURES:
        return "error"
    return "xfail" if xfail and xfail.cause is None else "fail"


def one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= LONGEST_MESSAGE else line[:LONGEST_MESSAGE] + "..."


def conclude(job: Job, findings: Sequence[Finding], *, success: str = "", **details: Any) -> Result:
    """Build a job's result from its findings. `success` is the message if there are none."""
    xfail = job.xfail_on(details.get("versions", {}))
    root = root_cause(findings, xfail)
    cause = root.cause if root else None
    verdict = decide(cause, xfail)
    message = root.message if root else success
    notes = list(details.pop("notes", ()))
    notes += [f"Also {f.cause}: {one_line(f.message)}" for f in findings if f is not root]
    if xfail and verdict == "xpass":
        message = f"passed, but was expected to fail: {xfail.reason}"
    elif xfail and verdict == "xfail":
        notes.append(f"Expected to fail: {xfail.reason}")
    elif xfail and verdict == "fail":
        also = " too" * any(finding.cause == xfail.cause for finding in findings)
        notes.append(f"Expected to fail by {xfail.cause}, but failed by {cause}{also}.")
    elif job.xfail and job.xfail.versions and verdict == "fail":
        where = " and ".join(f"{tool} {text}" for tool, text in job.xfail.versions.items())
        notes.append(f"Expected to fail only with {where}.")
    details.setdefault("compared", "nothing")
    return Result(
        verdict=verdict,
        cause=cause,
        message=one_line(message),
        tolerance=job.tolerance,
        notes=notes,
        **details,
    )


def unreadable(reason: object) -> Result:
    """The result of a stored job that is damaged, or that only an earlier release took."""
    message = one_line(f"the stored job cannot be read: {reason}")
    return Result(verdict="error", cause="invalid_job", message=message)
