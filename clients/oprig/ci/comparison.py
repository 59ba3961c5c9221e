"""A run against a baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import Field, computed_field

from oprig.errors import InvalidRequest
from oprig.explanation import outcome, worst_output
from oprig.model import Answer
from oprig.numbers import Number
from oprig.records import JobRecord, RunRecord, RunSummary
from oprig.result import Result
from oprig.spelling import quote

ALLOWED_GROWTH = 0.05
FIGURES = ("cycles", "sram_bytes", "dram_bytes", "flash_bytes", "scratch_bytes")
# These have no bearing on a verdict.
INCIDENTAL = ("name", "labels", "priority", "cache")


class Change(Answer):
    name: str
    target: str
    scheme: str
    job_id: str
    base_job_id: str | None
    before: str | None
    """Such as `pass` or `fail/mismatch`. Null for a case that the baseline lacks."""
    after: str
    message: str
    flaky: bool
    """The verdict changed, though the job, the runner and the toolchain are the same."""


class Growth(Answer):
    name: str
    target: str
    scheme: str
    job_id: str
    figure: str
    """`max_abs_error`, or a figure of `performance`."""
    before: Number
    after: Number


class Comparison(Answer):
    run_id: str
    base_id: str
    new_failures: list[Change] = Field(default_factory=list)
    new_errors: list[Change] = Field(default_factory=list)
    """Cases that reached no verdict this time, unless the baseline has the same error."""
    mended: list[Change] = Field(default_factory=list)
    flaky: list[Change] = Field(default_factory=list)
    growth: list[Growth] = Field(default_factory=list)
    added: int = 0
    removed: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def regressed(self) -> bool:
        return bool(self.new_failures or self.growth)


def read_label(text: str, at: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InvalidRequest.at((at,), f"expected a label such as branch=main, not {quote(text)}")
    return name, value


def choose_baseline(newest_first: Sequence[RunSummary], name: str | None) -> RunSummary | None:
    """The newest run that went to its end: of the same name if possible, as suites share labels."""
    done = [run for run in newest_first if run.state == "done"]
    return next((run for run in done if run.name == name), done[0] if done else None)


def compare_runs(
    run: RunRecord, base: RunRecord, allowed_growth: float = ALLOWED_GROWTH
) -> Comparison:
    now, then = _by_case(run.jobs), _by_case(base.jobs)
    comparison = Comparison(
        run_id=run.id,
        base_id=base.id,
        added=len(now.keys() - then.keys()),
        removed=len(then.keys() - now.keys()),
    )
    for case, job in now.items():
        old = then.get(case)
        change = _change(job, old)
        if job.failed and not (old and old.failed):
            comparison.new_failures.append(change)
        elif not _has_verdict(job):
            if job.state == "cancelled" or (job.result and change.before != change.after):
                comparison.new_errors.append(change)
        elif old and _is_mended(job, old):
            comparison.mended.append(change)
        elif old and job.result and old.result:
            comparison.growth += _growth(job, job.result, old.result, allowed_growth)
        if change.flaky:
            comparison.flaky.append(change)
    return comparison


def _by_case(jobs: Sequence[JobRecord]) -> dict[tuple[str, str, str, int], JobRecord]:
    """Jobs that share a name, as when only their options differ, are paired in order."""
    seen: Counter[tuple[str, str, str]] = Counter()
    cases = {}
    for job in jobs:
        case = job.name, job.target, job.scheme
        cases[*case, seen[case]] = job
        seen[case] += 1
    return cases


def _has_verdict(job: JobRecord) -> bool:
    return job.result is not None and job.result.verdict != "error"


def _is_mended(job: JobRecord, old: JobRecord) -> bool:
    """A failure that is now declared an xfail is not mended."""
    right = job.result is not None and job.result.cause is None
    return right and _has_verdict(old) and old.result is not None and old.result.cause is not None


def _change(job: JobRecord, old: JobRecord | None) -> Change:
    return Change(
        name=job.name,
        target=job.target,
        scheme=job.scheme,
        job_id=job.id,
        base_job_id=old.id if old else None,
        before=outcome(old) if old else None,
        after=outcome(job),
        message=job.result.message if job.result else "",
        flaky=old is not None and _is_flaky(job, old),
    )


def _is_flaky(job: JobRecord, old: JobRecord) -> bool:
    if not (job.result and old.result and _has_verdict(job) and _has_verdict(old)):
        return False
    new_job, old_job = ({k: v for k, v in r.job.items() if k not in INCIDENTAL} for r in (job, old))
    # A job that stopped before it ran has no runner to differ in.
    runners = {job.result.runner, old.result.runner} - {None}
    alike = new_job == old_job and job.result.versions == old.result.versions and len(runners) < 2
    return alike and job.result.verdict != old.result.verdict


def _growth(job: JobRecord, new: Result, old: Result, allowed: float) -> Iterator[Growth]:
    pairs: dict[str, tuple[float, float]] = {}
    worst, was = worst_output(new), worst_output(old)
    # An error within `atol` is rounding, whatever multiple of the old one it is.
    if worst and was and (worst.max_abs_error or 0) > new.tolerance.atol:
        pairs["max_abs_error"] = was.max_abs_error or 0, worst.max_abs_error or 0
    for name in FIGURES:
        before, after = (getattr(result.performance, name, None) for result in (old, new))
        if before and after and before.source == after.source:
            pairs[name] = before.value, after.value
    case = {"name": job.name, "target": job.target, "scheme": job.scheme, "job_id": job.id}
    for name, (before, after) in pairs.items():
        if after > before * (1 + allowed):
            yield Growth(**case, figure=name, before=before, after=after)
