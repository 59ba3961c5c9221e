"""Decides a verdict from a job's findings. Workers and the service use these same rules."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, get_args

from oprig.job.criteria import FailureCause, Xfail
from oprig.job.schema import Job
from oprig.protocol.findings import RULES, Cause, Check, Checks, Finding
from oprig.protocol.result import Result, Verdict

FAILURES: tuple[Cause, ...] = get_args(FailureCause)
LONGEST_MESSAGE = 1000


def root_cause(findings: Sequence[Finding], xfail: Xfail | None) -> Finding | None:
    """Picks the finding that gives the verdict.

    Those that the xfail does not cover come first. Then the order is that of `FailureCause`, with
    errors last, and within a cause that of `RULES`.
    """
    causes, kinds = ({name: n for n, name in enumerate(names)} for names in (FAILURES, RULES))

    def rank(finding: Finding) -> tuple[bool, int, int]:
        covered = decide(finding.cause, xfail) == "xfail"
        return covered, causes.get(finding.cause, len(causes)), kinds.get(finding.kind or "", 0)

    return min(findings, key=rank, default=None)


def decide(cause: Cause | None, xfail: Xfail | None) -> Verdict:
    """No cause passes, a `FailureCause` fails and any other is an error, unless an xfail holds."""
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


def conclude(
    job: Job,
    findings: Sequence[Finding],
    *,
    success: str = "",
    completed: Collection[Check] = (),
    **details: Any,
) -> Result:
    """Builds a job's result from its findings, and from the checks that ran to their end.

    `success` is the message if there is no finding.
    """
    findings = [replace(finding, message=one_line(finding.message)) for finding in findings]
    # An xfail speaks of a model or a toolchain. A damaged file says nothing about either.
    is_damaged = any(finding.kind == "damaged" for finding in findings)
    xfail = None if is_damaged else job.xfail_on(details.get("versions", {}))
    root = root_cause(findings, xfail)
    cause = root.cause if root else None
    verdict = decide(cause, xfail)
    message = root.message if root else success
    notes = list(details.pop("notes", ()))
    lesser = [finding for finding in findings if finding is not root]
    notes += [f"Also {finding.cause}: {finding.message}" for finding in lesser]
    if xfail and verdict == "xpass":
        message = f"passed, but was expected to fail: {xfail.reason}"
    elif xfail and verdict == "xfail":
        notes.append(f"Expected to fail: {xfail.reason}")
    elif xfail and verdict == "fail":
        also = " too" if any(finding.cause == xfail.cause for finding in findings) else ""
        notes.append(f"Expected to fail by {xfail.cause}, but failed by {cause}{also}.")
    elif job.xfail and job.xfail.versions and verdict == "fail" and not is_damaged:
        where = " and ".join(f"{tool} {text}" for tool, text in job.xfail.versions.items())
        notes.append(f"Expected to fail only with {where}.")
    details.setdefault("compared", "nothing")
    return Result(
        verdict=verdict,
        cause=cause,
        message=one_line(message),
        checks=Checks.of(findings, set(completed)),
        findings=[root, *lesser] if root else [],
        tolerance=job.tolerance,
        notes=notes,
        **details,
    )


def unreadable(reason: object) -> Result:
    """Makes the result of a stored job that is damaged, or that only an earlier release took."""
    message = one_line(f"the stored job cannot be read: {reason}")
    return Result(verdict="error", cause="invalid_job", message=message)
