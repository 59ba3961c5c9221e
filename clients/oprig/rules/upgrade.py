"""What changes from one toolchain to another, among the jobs of one run."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from pydantic import Field

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.rules.changes import faults_of, has_verdict, is_unfinished, new_faults
from oprig.rules.delegation import host_ops

CYCLES = ("cycles",)
MEMORY = ("sram_bytes", "dram_bytes", "flash_bytes", "scratch_bytes")


class Difference(Answer):
    name: str
    target: str
    scheme: str
    job_id: str
    base_job_id: str
    subject: str
    """`verdict`, an op, or a figure such as `cycles`, `sram_bytes` or `accuracy`."""
    before: str | int | Number
    after: str | int | Number
    message: str = ""


class Upgrade(Answer):
    """The jobs on `toolchain`, against the same jobs on `base`."""

    base: str
    toolchain: str
    versions: dict[str, tuple[str | None, str | None]] = Field(default_factory=dict)
    """Those that differ."""
    cases: int = 0
    changed: int = 0
    newly_wrong: list[Difference] = Field(default_factory=list)
    """With a fault that it did not have, whether or not an xfail expects that."""
    mended: list[Difference] = Field(default_factory=list)
    partly_mended: list[Difference] = Field(default_factory=list)
    no_verdict: list[Difference] = Field(default_factory=list)
    """On either side, so nothing is known of the change."""
    to_the_cpu: list[Difference] = Field(default_factory=list)
    off_the_cpu: list[Difference] = Field(default_factory=list)
    cycles: list[Difference] = Field(default_factory=list)
    memory: list[Difference] = Field(default_factory=list)
    accuracy: list[Difference] = Field(default_factory=list)


Found = tuple[str, str, str | float, str | float]
"""The list of an `Upgrade` that it belongs in, the subject, and that before and after."""


def upgrades(jobs: Sequence[JobRecord]) -> list[Upgrade]:
    """Each toolchain against the first, if they have any job in common."""
    by_toolchain: dict[str, list[JobRecord]] = defaultdict(list)
    for job in jobs:
        by_toolchain[job.toolchain].append(job)
    first, *others = by_toolchain.values() or [[]]
    return [_compare(pairs) for own in others if (pairs := _pair(first, own))]


def _pair(base: list[JobRecord], own: list[JobRecord]) -> list[tuple[JobRecord, JobRecord]]:
    def key(job: JobRecord) -> str:
        return json.dumps(job.job | {"toolchain": None, "xfail": None}, sort_keys=True)

    twins: dict[str, deque[JobRecord]] = defaultdict(deque)
    for job in base:
        twins[key(job)].append(job)
    return [(same.popleft(), job) for job in own if (same := twins[key(job)])]


def _compare(pairs: list[tuple[JobRecord, JobRecord]]) -> Upgrade:
    olds, news = zip(*pairs, strict=True)
    upgrade = Upgrade(base=olds[0].toolchain, toolchain=news[0].toolchain, cases=len(pairs))
    then, now = _versions(olds), _versions(news)
    tools = [tool for tool in then | now if then.get(tool) != now.get(tool)] if then and now else []
    upgrade.versions = {tool: (then.get(tool), now.get(tool)) for tool in tools}
    for old, new in pairs:
        found = list(_differences(old, new))
        upgrade.changed += bool(found) and found[0][0] != "no_verdict"
        case = {"name": new.name, "target": new.target, "scheme": new.scheme}
        for kind, subject, before, after in found:
            telling = old if kind == "no_verdict" and has_verdict(new) else new
            troubled = telling.result if kind in ("newly_wrong", "no_verdict") else None
            difference = Difference(
                **case,
                job_id=new.id,
                base_job_id=old.id,
                subject=subject,
                before=before,
                after=after,
                message=troubled.message if troubled else "",
            )
            getattr(upgrade, kind).append(difference)
    return upgrade


def _versions(jobs: Sequence[JobRecord]) -> dict[str, str]:
    return next((job.result.versions for job in jobs if job.result and job.result.versions), {})


def _differences(old: JobRecord, new: JobRecord) -> Iterator[Found]:
    verdicts = "verdict", old.outcome, new.outcome
    if not (old.result and new.result and _is_judged(old) and _is_judged(new)):
        yield "no_verdict", *verdicts
        return
    then, now = (faults_of(job) if job.cause else set() for job in (old, new))
    if now and new_faults(new, old):
        yield "newly_wrong", *verdicts
    elif is_unfinished(new.result):
        yield "no_verdict", *verdicts
        return
    elif then - now or (then and new_faults(old, new)):
        yield "partly_mended" if now else "mended", *verdicts
    if old.result.delegation and new.result.delegation:
        was, is_ = host_ops(old.target, old.result), host_ops(new.target, new.result)
        yield from (("to_the_cpu", op, was[op], is_[op]) for op in is_ - was)
        yield from (("off_the_cpu", op, was[op], is_[op]) for op in was - is_)
    costs = old.result.performance, new.result.performance
    for kind, names in (("cycles", CYCLES), ("memory", MEMORY)):
        for name in names:
            before, after = (getattr(one, name, None) for one in costs)
            if before and after and before.source == after.source and before != after:
                yield kind, name, before.value, after.value
    figures, others = _accuracy(old.result), _accuracy(new.result)
    for name, value in figures.items():
        if others.get(name, value) != value:
            yield "accuracy", name, value, others[name]


def _is_judged(job: JobRecord) -> bool:
    """A missing runner says nothing of a toolchain, even where an xfail expects it."""
    return has_verdict(job) and job.cause != "no_runner"


def _accuracy(result: Result) -> dict[str, float]:
    """Rounded, as the last digits follow the order of PyTorch's own sums."""
    samples, outputs = result.samples, result.outputs
    steps = [out.max_error_steps for out in outputs if out.max_error_steps is not None]
    floats = [out.max_abs_error for out in outputs if out.max_abs_error and out.scale is None]
    lost = [out.quantization.frobenius for out in outputs if out.quantization]
    figures = {
        "accuracy": samples.accuracy.device if samples and samples.accuracy else None,
        "agreement": samples.agreement if samples else None,
        "failed_samples": samples.failed if samples else None,
        "max_error_steps": round(max(steps), 1) if steps else None,
        "max_abs_error": float(f"{max(floats, default=0):.2g}") if outputs else None,
        "frobenius": round(max(lost), 4) if lost else None,
    }
    # A NaN would differ from itself.
    return {name: value for name, value in figures.items() if value is not None and value == value}
