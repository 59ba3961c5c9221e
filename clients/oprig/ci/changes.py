"""Which jobs of two runs are the same case, and how that case's verdict changed.

The dashboard follows these rules without reading a large run's documents, so each is asked for
only where it decides something.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Protocol, TypeVar

from oprig.result import Result

Kind = Literal["new_failure", "still_failing", "new_error", "repeated_error", "mended"]

# These have no bearing on a verdict.
INCIDENTAL = ("name", "labels", "priority", "cache")
# With only these, the program still runs, and computes what it was compiled from.
MILD = {"delegation", "budget", "quantization"}


class Standing(Protocol):
    """A job, as far as these rules look at it."""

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
    jobs, old_jobs = list(now), _grouped(then, lambda job: job.case)
    partners: dict[int, JobT] = {}
    for case, places in _grouped(range(len(jobs)), lambda place: jobs[place].case).items():
        left = old_jobs.get(case, deque())
        if left and len(places) + len(left) > 2:
            equal = _grouped(left, substance)
            for place in places:
                if twins := equal.get(substance(jobs[place])):
                    partners[place] = twins.popleft()
            unpaired = {id(job) for twins in equal.values() for job in twins}
            left = deque(job for job in left if id(job) in unpaired)
        partners.update(zip([p for p in places if p not in partners], left, strict=False))
    return [(job, partners.get(place)) for place, job in enumerate(jobs)]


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
    return "mended" if old and has_verdict(old) and old.cause and not job.cause else None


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
