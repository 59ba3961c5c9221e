"""The growth that CI reports, for a run that may be too large to parse at each poll."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from sqlalchemy import Connection, select

from oprig.protocol.result import Result
from oprig.rules.changes import Kind
from oprig.rules.comparison import Growth, growth_of
from oprig_service.store.briefs import AT_ONCE
from oprig_service.store.standings import StoredJob
from oprig_service.store.tables import jobs

COMPARISONS_KEPT = 16
# These differ from run to run, and are no figures of the program. Where two results are the same
# without them, as most are, nothing has grown.
_INCIDENTAL = re.compile(r'"(?:(?:timings|versions|artifacts)":\{[^{}]*\}|cached":\w+)')

Pair = tuple[StoredJob, StoredJob, Kind | None]


def growth_by_job(
    sql: Connection, between: tuple[str, str], pairs: Sequence[Pair], allowed: float
) -> dict[int, tuple[Growth, ...]]:
    """By the serial of each job that has grown. Both jobs of each pair have a result."""
    grown = _known(between, allowed)
    new = [pair for pair in pairs if pair[0].serial not in grown]
    for start in range(0, len(new), AT_ONCE):
        some = new[start : start + AT_ONCE]
        serials = [one.serial for job, old, _ in some for one in (job, old)]
        query = select(jobs.c.serial, jobs.c.result).where(jobs.c.serial.in_(serials))
        texts = dict(sql.execute(query).tuples().all())
        for pair in some:
            grown[pair[0].serial] = _weigh(pair, texts, allowed)
    return {job.serial: grown[job.serial] for job, _, _ in pairs if grown[job.serial]}


@lru_cache(maxsize=COMPARISONS_KEPT)
def _known(between: tuple[str, str], allowed: float) -> dict[int, tuple[Growth, ...]]:
    """What this process has worked out so far. A result never changes, so none of it goes stale."""
    return {}


def _weigh(pair: Pair, texts: Mapping[int, str], allowed: float) -> tuple[Growth, ...]:
    if len({_INCIDENTAL.sub("", texts[one.serial]) for one in pair[:2]}) == 1:
        return ()
    job, old = (
        one._replace(read=Result.model_validate_json(texts[one.serial])) for one in pair[:2]
    )
    return tuple(growth_of(job, old, pair[2], allowed))
