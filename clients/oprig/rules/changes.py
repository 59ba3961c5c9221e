"""Pairs the jobs of two runs by case, and says how each case's verdict changed.

The dashboard follows these rules without reading a large run's documents, so each is asked for
only where it decides something.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args

from oprig.protocol.findings import Check, Finding
from oprig.protocol.result import Result

Kind = Literal["new_failure", "still_failing", "new_error", "repeated_error", "mended"]

# These have no bearing on a verdict.
INCIDENTAL = ("name", "labels", "priority", "cache")
# With only these, the program still runs, and computes what it was compiled from.
MILD = {"delegation", "budget", "quantization"}
# The kind of finding for a data set that oprig itself was too slow to finish.
OUT_OF_TIME = "out_of_time"


class ComparableJob(Protocol):
    """These rules need only this much of a job."""

    @property
    def id(self) -> str: ...
    @property
    def case(self) -> tuple[str, str, str]: ...
    @property
    def verdict(self) -> str | None: ...
    @property
    def cause(self) -> str | None: ...
    @property
    def failed(self) -> bool: ...
    @property
    def job(self) -> Mapping[str, Any]: ...
    @property
    def result(self) -> Result | None: ...


JobT = TypeVar("JobT", bound=ComparableJob)


class _Outcome(NamedTuple):
    """Holds a result that has been read, as a stored job parses it anew each time."""

    verdict: str | None
    cause: str | None
    failed: bool
    result: Result | None


def _read(job: ComparableJob) -> _Outcome:
    return _Outcome(job.verdict, job.cause, job.failed, job.result)


def pair_cases(now: Iterable[JobT], then: Iterable[JobT]) -> list[tuple[JobT, JobT | None]]:
    """Pairs each job with the baseline's job of the same name, target and scheme, if any.

    Where several share those, as when only their options differ, equal jobs are paired first,
    and the rest in order.
    """
    jobs, old_jobs = list(now), list(then)
    partners = {job.case: job for job in old_jobs}
    pairs = [(job, partners.get(job.case)) for job in jobs]
    counts = (Counter(job.case for job in side) for side in (jobs, old_jobs))
    shared = {case for count in counts for case in count if count[case] > 1 and case in partners}
    old_groups = _grouped((job for job in old_jobs if job.case in shared), lambda job: job.case)
    places = (place for place, job in enumerate(jobs) if job.case in shared)
    for case, group in _grouped(places, lambda place: jobs[place].case).items():
        same_named = _pair_same_named([jobs[place] for place in group], old_groups[case])
        for place, old in zip(group, same_named, strict=True):
            pairs[place] = jobs[place], old
    return pairs


def _pair_same_named(jobs: Sequence[JobT], old_jobs: Sequence[JobT]) -> list[JobT | None]:
    equal = _grouped(old_jobs, job_key)
    matches = [same.popleft() if (same := equal.get(job_key(job))) else None for job in jobs]
    taken = set(map(id, matches))
    rest = (old for old in old_jobs if id(old) not in taken)
    return [match or next(rest, None) for match in matches]


def job_key(job: ComparableJob) -> str:
    """Two jobs that ask the same have the same key."""
    return json.dumps({k: v for k, v in job.job.items() if k not in INCIDENTAL}, sort_keys=True)


def has_verdict(job: ComparableJob) -> bool:
    return job.verdict not in (None, "error")


def kind_of_change(job: ComparableJob, old: ComparableJob | None) -> Kind | None:
    if job.failed:
        return _kind_of_failure(_read(job), _read(old)) if old else "new_failure"
    if not has_verdict(job):
        same = job.verdict and old and (old.verdict, old.cause) == (job.verdict, job.cause)
        return "repeated_error" if same else "new_error"
    # A failure that is now declared an xfail still has its cause, and is not fixed.
    gone = old and has_verdict(old) and old.cause and not job.cause
    return "mended" if old and gone and _would_show(faults_of(old), job.result) else None


def is_checked(result: Result) -> bool:
    """Says whether any number was compared."""
    return any(output.passed is not None for output in result.outputs)


def _would_show(faults: set[str], result: Result | None) -> bool:
    """A job that does not look for a fault does not show that it is gone."""
    if faults & {"mismatch", "quantization"}:
        return result is not None and is_checked(result)
    return "run" not in faults or (result is not None and result.executed != "nothing")


def _kind_of_failure(job: _Outcome, old: _Outcome) -> Kind:
    if is_unfinished(job.result):
        known = old.failed or (old.verdict == "error" and is_unfinished(old.result))
        if not known or new_faults(job, old):
            return "new_failure"
        # A fault may lie in the part that did not run.
        return "repeated_error" if is_unfinished(old.result) else "new_error"
    if not old.failed:
        return "new_failure"
    now_works = faults_of(job) <= MILD and not faults_of(old) <= MILD and old.verdict == "fail"
    return "new_failure" if new_faults(job, old) and not now_works else "still_failing"


def is_timeout(finding: Finding) -> bool:
    return finding.cause == "timeout" or finding.kind == OUT_OF_TIME


def is_unfinished(result: Result | None) -> bool:
    """Time ran out before all of its numbers were judged."""
    if result is None or result.checks.numbers:
        return False
    return any(map(is_timeout, result.findings))


def faults_of(job: ComparableJob | _Outcome) -> set[str]:
    """Lists each cause and each wrong output. The result's own cause may hide a graver one."""
    faults = {job.cause or "xpass"}
    if result := job.result:
        faults |= {finding.cause for finding in result.findings}
        faults |= {f"output {output.index}" for output in result.outputs if output.passed is False}
    return faults


def new_faults(job: ComparableJob | _Outcome, old: ComparableJob | _Outcome) -> set[str]:
    """Lists the causes, wrong outputs and kinds, as in `mismatch/layer`, that `old` lacks.

    To run out of time is no new fault of a case that had a fault already.
    """
    known, now, then = faults_of(old), job.result, old.result
    new = faults_of(job) - known
    if now is None or then is None:
        return new
    findings = now.findings
    if old.cause and is_unfinished(now):
        findings = [finding for finding in findings if not is_timeout(finding)]
        new -= {"timeout", "internal"} - {finding.cause for finding in findings}
    if _has_kinds(then):
        kinds = {_name(finding) for finding in findings if finding.cause in known}
        new |= kinds - set(map(_name, then.findings))
    return new


def _has_kinds(result: Result) -> bool:
    """Formats 1 to 3 have no kinds. Nor has a finding about memory, but that fails `fit`."""
    return any(finding.kind for finding in result.findings) or result.checks.fit is False


def _name(finding: Finding) -> str:
    return f"{finding.cause}/{finding.kind}" if finding.kind else finding.cause


def lost_checks(job: ComparableJob, old: ComparableJob, kind: Kind | None) -> list[Check]:
    """Lists the checks that held in `old` and are no longer made, with no new failure to blame."""
    now, then = job.result, old.result
    if not (now and then) or kind in ("new_failure", "new_error", "repeated_error"):
        return []
    held = (check for check in get_args(Check) if getattr(then.checks, check))
    return [check for check in held if getattr(now.checks, check) is None]


ItemT = TypeVar("ItemT")


def _grouped(items: Iterable[ItemT], key: Callable[[ItemT], object]) -> dict[object, deque[ItemT]]:
    groups: dict[object, deque[ItemT]] = defaultdict(deque)
    for item in items:
        groups[key(item)].append(item)
    return groups
