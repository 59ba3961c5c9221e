"""Finds what changes from one toolchain to another, among the jobs of one run."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.protocol.records import JobRecord
from oprig.rules.changes import ComparableJob, faults_of, has_verdict, is_unfinished, new_faults
from oprig.rules.differences import FigureDiff, figure_diffs

VerdictTopic = Literal["newly_wrong", "mended", "partly_mended", "no_verdict"]


class Difference(Answer):
    name: str
    target: str
    scheme: str
    job_id: str
    base_job_id: str
    subject: str
    """This is `verdict`, an op, or a figure such as `cycles`, `sram_bytes` or `accuracy`."""
    before: str | int | Number
    after: str | int | Number
    message: str = ""


class Upgrade(Answer):
    """Compares the jobs on `toolchain` with the same jobs on `base`."""

    base: str
    toolchain: str
    versions: dict[str, tuple[str | None, str | None]] = Field(default_factory=dict)
    """These tools have different versions."""
    cases: int = 0
    changed: int = 0
    newly_wrong: list[Difference] = Field(default_factory=list)
    """These have a fault that they did not have, whether or not an xfail expects that."""
    mended: list[Difference] = Field(default_factory=list)
    partly_mended: list[Difference] = Field(default_factory=list)
    no_verdict: list[Difference] = Field(default_factory=list)
    """These have no verdict on one side, so nothing is known of the change."""
    to_the_cpu: list[Difference] = Field(default_factory=list)
    off_the_cpu: list[Difference] = Field(default_factory=list)
    cycles: list[Difference] = Field(default_factory=list)
    memory: list[Difference] = Field(default_factory=list)
    accuracy: list[Difference] = Field(default_factory=list)


def upgrades(jobs: Sequence[JobRecord]) -> list[Upgrade]:
    """Compares each toolchain with the first, if they have any job in common."""
    by_toolchain: dict[str, list[JobRecord]] = defaultdict(list)
    for job in jobs:
        by_toolchain[job.toolchain].append(job)
    first, *others = by_toolchain.values() or [[]]
    return [_compare(pairs) for own in others if (pairs := _pair(first, own))]


def _pair(base: list[JobRecord], own: list[JobRecord]) -> list[tuple[JobRecord, JobRecord]]:
    def key(job: JobRecord) -> str:
        return json.dumps(job.job | {"toolchain": None, "xfail": None}, sort_keys=True)

    matches: dict[str, deque[JobRecord]] = defaultdict(deque)
    for job in base:
        matches[key(job)].append(job)
    return [(same.popleft(), job) for job in own if (same := matches[key(job)])]


def _compare(pairs: list[tuple[JobRecord, JobRecord]]) -> Upgrade:
    olds, news = zip(*pairs, strict=True)
    upgrade = Upgrade(base=olds[0].toolchain, toolchain=news[0].toolchain, cases=len(pairs))
    then, now = _versions(olds), _versions(news)
    tools = [tool for tool in then | now if then.get(tool) != now.get(tool)] if then and now else []
    upgrade.versions = {tool: (then.get(tool), now.get(tool)) for tool in tools}
    for old, new in pairs:
        verdict, diffs = toolchain_diffs(old, new)
        upgrade.changed += verdict != "no_verdict" and bool(verdict or diffs)
        found = [(verdict, "verdict", old.outcome, new.outcome), *diffs] if verdict else diffs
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


def toolchain_diffs(
    old: ComparableJob, new: ComparableJob
) -> tuple[VerdictTopic | None, list[FigureDiff]]:
    """Says how one job's verdict and figures change from one toolchain to another."""
    # A missing runner says nothing of a toolchain, even where an xfail expects it.
    judged = all(has_verdict(job) and job.cause != "no_runner" for job in (old, new))
    if not (old.result and new.result and judged):
        return "no_verdict", []
    then, now = (faults_of(job) if job.cause else set() for job in (old, new))
    verdict: VerdictTopic | None = None
    if now and new_faults(new, old):
        verdict = "newly_wrong"
    elif is_unfinished(new.result):
        return "no_verdict", []
    elif then - now or (then and new_faults(old, new)):
        verdict = "partly_mended" if now else "mended"
    diffs = figure_diffs(new.case[1], old.result, new.result)
    return verdict, [diff for diff in diffs if diff.topic != "failed_output"]
