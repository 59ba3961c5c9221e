"""Compares a run by the command line's rules, though it is too large to parse at each poll."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import Connection, select

from oprig.job.fields import Answer
from oprig.job.numbers import Number
from oprig.protocol.result import Result
from oprig.rules.changes import Kind, kind_of_change, lost_checks
from oprig.rules.comparison import growth_of
from oprig.rules.differences import FigureTopic, OpTopic
from oprig.rules.upgrade import VerdictTopic, toolchain_diffs
from oprig_service.store.documents import read_document
from oprig_service.store.job_rows import JobRow
from oprig_service.store.job_summaries import AT_ONCE
from oprig_service.store.tables import jobs

Topic = Literal[
    Kind, "growth", "no_longer_checked", "unweighed", VerdictTopic, OpTopic, FigureTopic
]

COMPARISONS_KEPT = 16
# A large run is shown at once, and the next polls go on where this one stopped.
MOST_COMPARING_S = 1
# Where two passes are the same in these, as most are, nothing has changed.
FIGURES = ("checks", "outputs", "samples", "delegation", "performance", "memory")

Pairs = Sequence[tuple[JobRow, JobRow | None]]


class FigureChange(Answer):
    figure: str
    op: str | None = None
    """This names an op whose count on the CPU has changed."""
    before: Number
    after: Number


class JobDiff(NamedTuple):
    topics: tuple[Topic, ...] = ()
    moved: tuple[FigureChange, ...] = ()


NO_DIFF = JobDiff()
UNWEIGHED = JobDiff(("unweighed",))


def against_a_run(
    sql: Connection, between: tuple[str, str], pairs: Pairs, allowed: float
) -> dict[int, JobDiff]:
    """Returns the changes by each job's serial. A job that has yet to end has none."""
    grown = _compared(sql, _known(*between, allowed), pairs, partial(_growth, allowed=allowed))
    found = {}
    for job, old in pairs:
        if job.verdict and (kind := kind_of_change(job, old)):
            growth = grown.get(job.serial, NO_DIFF)
            found[job.serial] = growth._replace(topics=(kind, *growth.topics))
    return grown | found


def across_toolchains(
    sql: Connection, between: tuple[str, str], pairs: Pairs
) -> dict[int, JobDiff]:
    return _compared(sql, _known(*between), pairs, _upgrade)


def _growth(job: JobRow, old: JobRow, allowed: float) -> JobDiff:
    kind = kind_of_change(job, old)
    grown = growth_of(job, old, kind, allowed)
    moved = tuple(
        FigureChange(**one.model_dump(include={*FigureChange.model_fields})) for one in grown
    )
    topics: list[Topic] = ["growth"] if moved else []
    if lost_checks(job, old, kind):
        topics.append("no_longer_checked")
    return JobDiff(tuple(topics), moved)


def _upgrade(job: JobRow, old: JobRow) -> JobDiff:
    verdict, diffs = toolchain_diffs(old, job)
    topics: list[Any] = [verdict, *(diff.topic for diff in diffs)]
    moved = []
    for topic, subject, before, after in diffs:
        op = subject if topic in get_args(OpTopic) else None
        moved.append(FigureChange(figure=subject, op=op, before=before, after=after))
    return JobDiff(tuple(dict.fromkeys(filter(None, topics))), tuple(moved))


def _compared(
    sql: Connection,
    known: dict[int, JobDiff],
    pairs: Pairs,
    compare: Callable[[JobRow, JobRow], JobDiff],
) -> dict[int, JobDiff]:
    ended = [(job, old) for job, old in pairs if job.verdict and old and old.verdict]
    new = [pair for pair in ended if pair[0].serial not in known]
    deadline = time.monotonic() + MOST_COMPARING_S
    for start in range(0, len(new), AT_ONCE):
        some = new[start : start + AT_ONCE]
        serials = [one.serial for pair in some for one in pair]
        query = select(jobs.c.serial, jobs.c.result).where(jobs.c.serial.in_(serials))
        stored = {row.serial: read_document(row.result) for row in sql.execute(query)}
        for pair in some:
            now, then = ([*map(stored[one.serial].get, FIGURES)] for one in pair)
            read = (one._replace(read=Result.model_validate(stored[one.serial])) for one in pair)
            same = now == then and not (pair[0].cause or pair[1].cause)
            known[pair[0].serial] = NO_DIFF if same else compare(*read)
        if time.monotonic() > deadline:
            break
    found = ((job.serial, known.get(job.serial, UNWEIGHED)) for job, _ in ended)
    return {serial: diff for serial, diff in found if diff.topics}


@lru_cache(maxsize=COMPARISONS_KEPT)
def _known(*comparison: object) -> dict[int, JobDiff]:
    """Caches what this process has compared so far. A result never changes, so none goes stale."""
    return {}
