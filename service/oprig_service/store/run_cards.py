"""Summarizes runs as the dashboard lists them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, Row, exists, select

from oprig.job.fields import Answer
from oprig.protocol.records import RunSummary, State
from oprig.rules.baseline import TUNING
from oprig.rules.changes import is_checked
from oprig_service.store.documents import read_labels, read_result
from oprig_service.store.job_rows import has_strict_xpass
from oprig_service.store.records import LONGEST_PAGE, run_page, summary_of
from oprig_service.store.searching import Labelled, newest_runs
from oprig_service.store.tables import jobs, runs

AT_ONCE = 100
RUNS_KEPT = 2000
# This only spares a list from parsing the thousands of results that have a passing output.
MAY_BE_UNCHECKED = ~jobs.c.result.contains('passed":true')
_OWN = exists().where(jobs.c.run_id == runs.c.id)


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
    """The verdict `fail` stands for all that fails a build, and `pass` allows xfails too."""
    others = {name: value for name, value in having.items() if name != "verdict"}
    if finder := {"fail": _failing, "pass": _passing}.get(having.get("verdict", "")):
        rows = list(islice(finder(sql, others, labelled, cursor), limit + 1))
        found = [summary_of(sql, row) for row in rows[:limit]]
        after = str(rows[limit].serial) if rows[limit:] else None
    else:
        page = run_page(sql, having, labelled, cursor, limit)
        found, after = page.runs, page.next_cursor
    return CardPage(runs=[card_of(sql, run) for run in found], next_cursor=after)


def _failing(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None
) -> Iterator[Row[Any]]:
    fails, xpasses = _has("fail"), _has("xpass")
    while True:
        query = newest_runs(having, labelled, cursor).add_columns(fails.label("fails"))
        if not (rows := sql.execute(query.where(fails | xpasses).limit(AT_ONCE)).all()):
            return
        builds = (row for row in rows if TUNING not in read_labels(row.labels))
        yield from (row for row in builds if row.fails or has_strict_xpass(sql, row.id))
        cursor = rows[-1].serial - 1


def _passing(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None
) -> Iterator[Row[Any]]:
    undone = jobs.c.state.in_([state for state in get_args(State) if state != "done"])
    query = newest_runs(having, labelled, cursor).where(
        _has("pass"), ~_has("fail", "xpass", "error"), ~_OWN.where(undone)
    )
    return iter(sql.execute(query.limit(LONGEST_PAGE + 1)).all())


def _has(*verdicts: str) -> ColumnElement[bool]:
    return _OWN.where(jobs.c.state == "done", jobs.c.verdict.in_(verdicts))
