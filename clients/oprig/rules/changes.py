"""Which jobs of two runs are the same case, and how that case's verdict changed.

The dashboard follows these rules without reading a large run's documents, so each is asked for
only where it decides something.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

from oprig.protocol.result import Result

Kind = Literal["new_failure", "still_failing", "new_error", "repeated_error", "mended"]

# These have no bearing on a verdict.
INCIDENTAL = ("name", "labels", "priority", "cache")
# With only these, the program still runs, and computes what it was compiled from.
MILD = {"delegation", "budget", "quantization"}


class Standing(Protocol):
    """A job, as far as these rules look at it."""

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


JobT = TypeVar("JobT", bound=Standing)


def pair_cases(now: Iterable[JobT], then: Iterable[JobT]) -> list[tuple[JobT, JobT | None]]:
    """Give each job with the baseline's job of the same name, target and scheme, if any.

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
        namesakes = _pair_namesakes([jobs[place] for place in group], old_groups[case])
        for place, old in zip(group, namesakes, strict=True):
            pairs[place] = jobs[place], old
    return pairs


def _pair_namesakes(jobs: Sequence[JobT], old_jobs: Sequence[JobT]) -> list[JobT | None]:
    equal = _grouped(old_jobs, substance)
    twins = [same.popleft() if (same := equal.get(substance(job))) else None for job in jobs]
    taken = set(map(id, twins))
    rest = (old for old in old_jobs if id(old) not in taken)
    return [twin or next(rest, None) for twin in twins]


def substance(job: Standing) -> str:
    """Equal for two jobs that ask the same."""
    return json.dumps({k: v for k, v in job.job.items() if k not in INCIDENTAL}, sort_keys=True)


def has_verdict(job: Standing) -> bool:
    return job.verdict not in (None, "error")


def kind_of_change(job: Standing, old: Standing | None) -> Kind | None:
    if job.failed:
        known = old is not None and old.failed and not _is_worse(job, old)
        return "still_failing" if known else "new_failure"
    if not has_verdict(job):
        same = job.verdict and old and (old.verdict, old.cause) == (job.verdict, job.cause)
        return "repeated_error" if same else "new_error"
    # A failure that is now declared an xfail still has its cause, and is not mended.
    gone = old and has_verdict(old) and old.cause and not job.cause
    return "mended" if old and gone and _would_show(faults_of(old), job.result) else None


def is_checked(result: Result) -> bool:
    """Whether any number was compared."""
    return any(output.passed is not None for output in result.outputs)


def _would_show(faults: set[str], result: Result | None) -> bool:
    """A job that does not look for a fault does not show that it is gone."""
    if faults & {"mismatch", "quantization"}:
        return result is not None and is_checked(result)
    return "run" not in faults or (result is not None and result.executed != "nothing")


def _is_worse(job: Standing, old: Standing) -> bool:
    """Any fault that is new, unless a broken program has become one that works."""
    faults, known = faults_of(job), faults_of(old)
    now_works = faults <= MILD and not known <= MILD and old.verdict == "fail"
    return not (faults <= known or now_works)


def faults_of(job: Standing) -> set[str]:
    """A result's cause is only its first fault, and may stand in front of a graver one."""
    faults = {job.cause or "xpass"}
    if result := job.result:
        faults |= {also[1] for note in result.notes if (also := re.match(r"Also (\w+):", note))}
        faults |= {f"output {output.index}" for output in result.outputs if output.passed is False}
    return faults


ItemT = TypeVar("ItemT")


def _grouped(items: Iterable[ItemT], key: Callable[[ItemT], object]) -> dict[object, deque[ItemT]]:
    groups: dict[object, deque[ItemT]] = defaultdict(deque)
    for item in items:
        groups[key(item)].append(item)
    return groups
