"""What the command line says has changed, for a run that is too large to parse at each poll."""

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
from oprig.rules.upgrade import upgrades
from oprig_service.store.briefs import AT_ONCE
from oprig_service.store.records import job_record
from oprig_service.store.standings import StoredJob
from oprig_service.store.tables import jobs

# The lists of an `Upgrade`.
OfVerdict = Literal["newly_wrong", "mended", "partly_mended", "no_verdict"]
OfOp = Literal["to_the_cpu", "off_the_cpu"]
OfFigure = Literal["cycles", "memory", "accuracy"]
Topic = Literal[Kind, "growth", "no_longer_checked", "unweighed", OfVerdict, OfOp, OfFigure]

COMPARISONS_KEPT = 16
# A large run is shown at once, and the next polls go on where this one stopped.
MOST_WEIGHING_S = 1
# A result's figures all come before this. Where two passes are the same so far, as most are,
# nothing has changed.
AFTER_FIGURES = "timings"

Pairs = Sequence[tuple[StoredJob, StoredJob | None]]


class Moved(Answer):
    figure: str
    op: str | None = None
    """For an op on the CPU, whose count has moved."""
    before: Number
    after: Number


class News(NamedTuple):
    topics: tuple[Topic, ...] = ()
    moved: tuple[Moved, ...] = ()


NO_NEWS = News()
UNWEIGHED = News(("unweighed",))


def against_a_run(
    sql: Connection, between: tuple[str, str], pairs: Pairs, allowed: float
) -> dict[int, News]:
    """By the serial of each job that has any. One that has yet to end has none."""
    grown = _weighed(sql, _known(*between, allowed), pairs, partial(_growth, allowed=allowed))
    found = {}
    for job, old in pairs:
        if job.verdict and (kind := kind_of_change(job, old)):
            growth = grown.get(job.serial, NO_NEWS)
            found[job.serial] = growth._replace(topics=(kind, *growth.topics))
    return grown | found


def across_toolchains(sql: Connection, between: tuple[str, str], pairs: Pairs) -> dict[int, News]:
    return _weighed(sql, _known(*between), pairs, _upgrade)


def _growth(job: StoredJob, old: StoredJob, allowed: float) -> News:
    kind = kind_of_change(job, old)
    grown = growth_of(job, old, kind, allowed)
    moved = tuple(Moved(**one.model_dump(include={*Moved.model_fields})) for one in grown)
    topics: list[Topic] = ["growth"] if moved else []
    if lost_checks(job, old, kind):
        topics.append("no_longer_checked")
    return News(tuple(topics), moved)


def _upgrade(job: StoredJob, old: StoredJob) -> News:
    topics: list[Any] = []
    moved = []
    both = [job_record(job.sql, one.id) for one in (old, job)]
    for upgrade in upgrades(both):
        for topic in get_args(Literal[OfVerdict, OfOp, OfFigure]):
            differences = getattr(upgrade, topic)
            topics += [topic] * bool(differences)
            for one in differences if topic not in get_args(OfVerdict) else ():
                op = one.subject if topic in get_args(OfOp) else None
                moved.append(Moved(figure=one.subject, op=op, before=one.before, after=one.after))
    return News(tuple(topics), tuple(moved))


def _weighed(
    sql: Connection,
    known: dict[int, News],
    pairs: Pairs,
    weigh: Callable[[StoredJob, StoredJob], News],
) -> dict[int, News]:
    ended = [(job, old) for job, old in pairs if job.verdict and old and old.verdict]
    new = [pair for pair in ended if pair[0].serial not in known]
    deadline = time.monotonic() + MOST_WEIGHING_S
    for start in range(0, len(new), AT_ONCE):
        some = new[start : start + AT_ONCE]
        serials = [one.serial for pair in some for one in pair]
        query = select(jobs.c.serial, jobs.c.result).where(jobs.c.serial.in_(serials))
        texts = {row.serial: row.result for row in sql.execute(query)}
        for pair in some:
            now, then = (texts[one.serial].partition(f'"{AFTER_FIGURES}":')[0] for one in pair)
            read = (
                one._replace(read=Result.model_validate_json(texts[one.serial])) for one in pair
            )
            known[pair[0].serial] = NO_NEWS if now == then and not pair[0].cause else weigh(*read)
        if time.monotonic() > deadline:
            break
    found = ((job.serial, known.get(job.serial, UNWEIGHED)) for job, _ in ended)
    return {serial: news for serial, news in found if news.topics}


@lru_cache(maxsize=COMPARISONS_KEPT)
def _known(*comparison: object) -> dict[int, News]:
    """What this process has worked out so far. A result never changes, so none of it goes stale."""
    return {}
