"""Summarizes runs as the dashboard lists them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Row, exists, select

from oprig.job.fields import Answer
from oprig.protocol.records import RunSummary
from oprig.rules.changes import is_checked
from oprig_service.store.documents import read_result
from oprig_service.store.job_rows import has_strict_xpass
from oprig_service.store.records import run_page, summary_of
from oprig_service.store.searching import Labelled, newest_runs
from oprig_service.store.tables import jobs, runs

AT_ONCE = 100
RUNS_KEPT = 2000
# This only spares a list from parsing the thousands of results that have a passing output.
MAY_BE_UNCHECKED = ~jobs.c.result.contains('passed":true')


class RunCard(RunSummary):
    unchecked: int
    """This many of its passes compared no number."""


class CardPage(Answer):
    runs: list[RunCard]
    next_cursor: str | None = None


def card_of(sql: Connection, run: RunSummary) -> RunCard:
    passes, known = run.counts["pass"], _known(run.id)
    if passes not in known:
        own = select(jobs.c.result).filter_by(run_id=run.id, state="done")
        texts = sql.scalars(own.where(jobs.c.verdict + "" == "pass", MAY_BE_UNCHECKED))
        known[passes] = sum(not is_checked(read_result(text)) for text in texts)
    return RunCard(**dict(run), unchecked=known[passes])


@lru_cache(maxsize=RUNS_KEPT)
def _known(run_id: str) -> dict[int, Any]:
    """Caches the count of unchecked passes by the count of passes. A result never changes."""
    return {}


def card_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> CardPage:
    """The verdict `fail` stands for all that fails a build."""
    if having.get("verdict") != "fail":
        page = run_page(sql, having, labelled, cursor, limit)
        found, after = page.runs, page.next_cursor
    else:
        others = {name: value for name, value in having.items() if name != "verdict"}
        rows = list(islice(_failing(sql, others, labelled, cursor), limit + 1))
        found = [summary_of(sql, row) for row in rows[:limit]]
        after = str(rows[limit].serial) if rows[limit:] else None
    return CardPage(runs=[card_of(sql, run) for run in found], next_cursor=after)


def _failing(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None
) -> Iterator[Row[Any]]:
    done = exists().where(jobs.c.run_id == runs.c.id, jobs.c.state == "done")
    fails, xpasses = (done.where(jobs.c.verdict == verdict) for verdict in ("fail", "xpass"))
    while True:
        query = newest_runs(having, labelled, cursor).add_columns(fails.label("fails"))
        if not (rows := sql.execute(query.where(fails | xpasses).limit(AT_ONCE)).all()):
            return
        yield from (row for row in rows if row.fails or has_strict_xpass(sql, row.id))
        cursor = rows[-1].serial - 1
