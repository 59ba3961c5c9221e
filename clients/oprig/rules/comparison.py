"""A run against a baseline."""

from collections.abc import Iterator

from pydantic import Field, computed_field

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.protocol.findings import Check
from oprig.protocol.records import JobRecord, RunRecord
from oprig.protocol.result import Result, SampleSummary
from oprig.rules.changes import (
    Kind,
    Standing,
    has_verdict,
    kind_of_change,
    lost_checks,
    new_faults,
    pair_cases,
    substance,
)
from oprig.rules.delegation import host_ops

ALLOWED_GROWTH = 0.05
ACCURACY = "accuracy"
FIGURES = ("cycles", "sram_bytes", "dram_bytes", "flash_bytes", "scratch_bytes")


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
    new_faults: list[str] = Field(default_factory=list)
    """For a case that failed before too: the causes, kinds and wrong outputs that it lacked."""
    lost_checks: list[Check] = Field(default_factory=list)
    """Those that held in the baseline, and are no longer made."""

    @property
    def now(self) -> str:
        """`after`, with what that alone does not show."""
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
    """With `host_ops`: the op that is on the CPU more often than it was."""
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
    """Cases that reached no verdict this time, unless the baseline has the same error.

    A known failure that ran out of time has no verdict on its numbers, so it is one of them."""
    repeated_errors: list[Change] = Field(default_factory=list)
    """Those where it has. Nothing is known of them, so they keep a build from passing too."""
    mended: list[Change] = Field(default_factory=list)
    no_longer_checked: list[Change] = Field(default_factory=list)
    """Cases with `lost_checks`. They fail no build."""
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


def growth_of(job: Standing, old: Standing, kind: Kind | None, allowed: float) -> Iterator[Growth]:
    if kind != "new_failure" and has_verdict(job):
        yield from _left_the_npu(job, old)
        # A program that was wrong is no measure of what a right one should cost.
        if kind != "mended":
            yield from _grown(job, old, allowed)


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
    return job.verdict != old.verdict and alike and substance(job) == substance(old)


def _left_the_npu(job: Standing, old: Standing) -> Iterator[Growth]:
    """No figure shows this: the NPU's cycles even drop."""
    if old.result and old.result.delegation:
        now, then = (host_ops(one.case[1], one.result) for one in (job, old))
        for op in now - then:
            yield _growth(job, "host_ops", then[op], now[op], op)


def _grown(job: Standing, old: Standing, allowed: float) -> Iterator[Growth]:
    if job.result and old.result:
        for figure, before, after in _figures(job.result, old.result):
            if after > before * (1 + allowed):
                yield _growth(job, figure, before, after)
        now, then = job.result.samples, old.result.samples
        if now and then and (drop := _accuracy_drop(now, then, allowed)):
            yield _growth(job, ACCURACY, *drop)


def _accuracy_drop(
    new: SampleSummary, old: SampleSummary, allowed: float
) -> tuple[float, float] | None:
    """Simulators repeat themselves exactly, so no drop is put down to chance.

    It is the wrong answers that may grow by `allowed`: 5% of an accuracy of 98% would let them
    more than treble. Where most are wrong, it is the right ones that may shrink by as much.
    """
    before, after = (one.accuracy.device if one.accuracy else None for one in (old, new))
    if before is None or after is None:
        return None
    fewer = max(min(before, 1 - before), 1 / old.count)
    return (before, after) if round(before - after - allowed * fewer, 12) > 0 else None


def _figures(new: Result, old: Result) -> Iterator[tuple[str, float, float]]:
    # An error within its tolerance is no regression, whatever multiple of the old one it is.
    for was, output in zip(old.outputs, new.outputs, strict=False):
        if output.passed is False and was.max_abs_error is not None:
            yield "max_abs_error", was.max_abs_error, output.max_abs_error or 0
        if output.quantization and not output.quantization.passed and was.quantization:
            yield "frobenius", was.quantization.frobenius, output.quantization.frobenius
    if new.samples and old.samples and new.samples.count == old.samples.count:
        yield "failed_samples", old.samples.failed, new.samples.failed
    # A result with no `memory` counted only what Vela uses.
    for name in FIGURES if bool(new.memory) == bool(old.memory) else ("cycles", "scratch_bytes"):
        before, after = (getattr(result.performance, name, None) for result in (old, new))
        if before and after and before.source == after.source:
            yield name, before.value, after.value


def _growth(
    job: Standing, figure: str, before: float, after: float, op: str | None = None
) -> Growth:
    case = {"name": job.case[0], "target": job.case[1], "scheme": job.case[2], "job_id": job.id}
    return Growth(**case, figure=figure, op=op, before=before, after=after)
