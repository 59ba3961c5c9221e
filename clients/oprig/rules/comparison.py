"""Compares a run with a baseline."""

from collections.abc import Iterator

from pydantic import Field, computed_field

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.protocol.findings import Check
from oprig.protocol.records import JobRecord, RunRecord
from oprig.protocol.result import SampleSummary
from oprig.rules.changes import (
    ComparableJob,
    Kind,
    has_verdict,
    job_key,
    kind_of_change,
    lost_checks,
    new_faults,
    pair_cases,
)
from oprig.rules.differences import FigureDiff, figure_diffs

ALLOWED_GROWTH = 0.05
ACCURACY = "accuracy"


class Change(Answer):
    name: str
    target: str
    scheme: str
    job_id: str
    base_job_id: str | None
    before: str | None
    """An example is `fail/mismatch`. It is null for a case that the baseline lacks."""
    after: str
    message: str
    flaky: bool
    """The verdict changed, though the job, the runner and the toolchain are the same."""
    new_faults: list[str] = Field(default_factory=list)
    """A case that failed before too has gained these causes, kinds and wrong outputs."""
    lost_checks: list[Check] = Field(default_factory=list)
    """These held in the baseline, and are no longer made."""

    @property
    def now(self) -> str:
        """Returns `after`, with what that alone does not show."""
        remarks = []
        if self.new_faults and self.before == self.after:
            remarks.append(f"new: {', '.join(self.new_faults)}")
        if self.lost_checks:
            remarks.append(f"not checked: {', '.join(self.lost_checks)}")
        if self.flaky:
            remarks.append("flaky")
        return self.after + "".join(f" ({remark})" for remark in remarks)


class Growth(Answer):
    name: str
    target: str
    scheme: str
    job_id: str
    figure: str
    """`max_abs_error`, `frobenius`, `failed_samples`, `host_ops`, a figure of `performance`, or
    `accuracy`, which is the device's, and has dropped."""
    op: str | None = None
    """With `host_ops`, this op is on the CPU more often than it was."""
    before: Number
    after: Number

    @property
    def subject(self) -> str:
        return f"{self.op} on the CPU" if self.op else self.figure


class Comparison(Answer):
    run_id: str
    base_id: str
    new_failures: list[Change] = Field(default_factory=list)
    new_errors: list[Change] = Field(default_factory=list)
    """These cases reached no verdict this time, and the baseline lacks the same error.

    A known failure that ran out of time has no verdict on its numbers, so it is one of them."""
    repeated_errors: list[Change] = Field(default_factory=list)
    """These have the same error in the baseline. They keep a build from passing too."""
    mended: list[Change] = Field(default_factory=list)
    no_longer_checked: list[Change] = Field(default_factory=list)
    """These cases have `lost_checks`. They fail no build."""
    flaky: list[Change] = Field(default_factory=list)
    growth: list[Growth] = Field(default_factory=list)
    added: int = 0
    removed: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def regressed(self) -> bool:
        return bool(self.new_failures or self.growth)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Nothing regressed, and every case has a verdict."""
        return not (self.regressed or self.new_errors or self.repeated_errors)

    @property
    def headline(self) -> str:
        if self.regressed:
            return "regressions"
        return "no regressions" if self.passed else "some cases have no verdict"


def compare_runs(
    run: RunRecord, base: RunRecord, allowed_growth: float = ALLOWED_GROWTH
) -> Comparison:
    pairs = pair_cases(run.jobs, base.jobs)
    kept = sum(old is not None for _, old in pairs)
    comparison = Comparison(
        run_id=run.id, base_id=base.id, added=len(run.jobs) - kept, removed=len(base.jobs) - kept
    )
    lists = {
        "new_failure": comparison.new_failures,
        "new_error": comparison.new_errors,
        "repeated_error": comparison.repeated_errors,
        "mended": comparison.mended,
    }
    for job, old in pairs:
        kind = kind_of_change(job, old)
        change = _change(job, old, kind)
        if kind in lists:
            lists[kind].append(change)
        if change.lost_checks:
            comparison.no_longer_checked.append(change)
        if change.flaky:
            comparison.flaky.append(change)
        if old:
            comparison.growth += growth_of(job, old, kind, allowed_growth)
    return comparison


def growth_of(
    job: ComparableJob, old: ComparableJob, kind: Kind | None, allowed: float
) -> Iterator[Growth]:
    """Yields the figures that have grown by more than the share `allowed`."""
    now, then, (name, target, scheme) = job.result, old.result, job.case
    if kind == "new_failure" or not (has_verdict(job) and now and then):
        return
    case = {"name": name, "target": target, "scheme": scheme, "job_id": job.id}
    for diff in figure_diffs(target, then, now):
        change = {"before": diff.before, "after": diff.after}
        if diff.topic == "to_the_cpu":
            # No other figure shows this: the NPU's cycles even drop.
            yield Growth(**case, **change, figure="host_ops", op=diff.subject)
        # A program that was wrong is no measure of what a correct one should cost.
        elif kind != "mended" and _is_worse(diff, now.samples, then.samples, allowed):
            yield Growth(**case, **change, figure=diff.subject)


def _change(job: JobRecord, old: JobRecord | None, kind: Kind | None) -> Change:
    gained = new_faults(job, old) if old and old.failed and job.failed else ()
    return Change(
        name=job.name,
        target=job.target,
        scheme=job.scheme,
        job_id=job.id,
        base_job_id=old.id if old else None,
        before=old.outcome if old else None,
        after=job.outcome,
        message=job.result.message if job.result else "",
        flaky=old is not None and _is_flaky(job, old),
        new_faults=sorted(gained),
        lost_checks=lost_checks(job, old, kind) if old else [],
    )


def _is_flaky(job: JobRecord, old: JobRecord) -> bool:
    if not (job.result and old.result and has_verdict(job) and has_verdict(old)):
        return False
    # A job that stopped before it ran has no runner to differ in.
    runners = {job.result.runner, old.result.runner} - {None}
    alike = job.result.versions == old.result.versions and len(runners) < 2
    return job.verdict != old.verdict and alike and job_key(job) == job_key(old)


def _is_worse(
    diff: FigureDiff, new: SampleSummary | None, old: SampleSummary | None, allowed: float
) -> bool:
    if diff.subject == ACCURACY and old:
        # Simulators repeat themselves exactly, so no drop is put down to chance. It is the wrong
        # answers that may grow by `allowed`, as 5% of an accuracy of 98% would let them treble.
        # Where most are wrong, the correct ones may shrink by as much.
        fewer = max(min(diff.before, 1 - diff.before), 1 / old.count)
        return round(diff.before - diff.after - allowed * fewer, 12) > 0
    # An error within its tolerance is no regression, whatever multiple of the old one it is.
    gated = diff.topic in ("cycles", "memory", "failed_output")
    if diff.subject == "failed_samples" and new and old:
        gated = new.count == old.count
    return gated and diff.after > diff.before * (1 + allowed)
