"""Orders the queue by priority, then by turn, then as submitted.

Each run is a lane, and so are one caller's single jobs. A lane gets a few jobs in each turn, and
a new lane joins at the current turn. So a huge run delays a newcomer by a few jobs, not by all.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import count
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from oprig_service.store.tables import jobs

RANKS = {"high": 0, "normal": 1, "low": 2}
JOBS_PER_TURN = 8

_QUEUED = jobs.c.state == "queued"
_ORDER = (jobs.c.rank, jobs.c.turn, jobs.c.serial)
_NEXT_HEAD = (
    select(*_ORDER, jobs.c.id, jobs.c.need, jobs.c.created_at)
    .where(_QUEUED, jobs.c.need > bindparam("after"))
    .order_by(jobs.c.need, *_ORDER)
    .limit(1)
)
_TURNS = select(jobs.c.turn).where(_QUEUED, jobs.c.rank == bindparam("rank"))
_CURRENT_TURN = _TURNS.where(jobs.c.need == bindparam("need")).order_by(jobs.c.turn).limit(1)
_IN_LANE = _TURNS.where(jobs.c.lane == bindparam("lane"))
_LAST_TURNS = _IN_LANE.order_by(jobs.c.turn.desc()).limit(JOBS_PER_TURN)


class Head(NamedTuple):
    """A head is the first job with some need. Heads sort in the order of the queue."""

    rank: int
    turn: int
    serial: int
    job_id: str
    need: str
    created_at: datetime


def heads(sql: Connection) -> list[Head]:
    """Hops through the index, so it costs the same however long the queue is."""
    found: list[Head] = []
    while row := sql.execute(_NEXT_HEAD, {"after": found[-1].need if found else ""}).first():
        found.append(Head(*row))
    return sorted(found)


def first_with(sql: Connection, need: str, most: int) -> list[str]:
    query = select(jobs.c.id).where(_QUEUED, jobs.c.need == need)
    return list(sql.scalars(query.order_by(*_ORDER).limit(most)))


def depths(sql: Connection) -> dict[str, int]:
    query = select(jobs.c.need, func.count()).where(_QUEUED).group_by(jobs.c.need)
    return dict(sql.execute(query).all())


def next_turns(sql: Connection, lane: str, rank: int, need: str) -> Iterator[int]:
    """Returns the turns for jobs that join a lane now."""
    current = sql.scalar(_CURRENT_TURN, {"rank": rank, "need": need}) or 0
    last = list(sql.scalars(_LAST_TURNS, {"rank": rank, "lane": lane}))
    turn = max([current, *last])
    return (turn + taken // JOBS_PER_TURN for taken in count(last.count(turn)))
