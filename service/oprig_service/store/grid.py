"""A run as a grid of cases by target, held against a baseline.

It follows the rules of `oprig.ci.comparison`, but from columns alone: that reads every result,
which is too slow to poll for a large run.
"""

import json
from collections import Counter
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from oprig.job import Xfail
from oprig.model import Answer
from oprig.records import RunSummary
from oprig_service.store.briefs import Brief, briefs_of
from oprig_service.store.records import run_page, run_summary
from oprig_service.store.tables import jobs, key_of, runs

Change = Literal["new_failure", "new_error", "still_failing", "mended"]
Shown = Literal[Change, "failures", "all"]

BASELINES_OFFERED = 30
URGENCY: dict[Change | None, int] = {"new_failure": 0, "new_error": 2, "mended": 4}

Case = tuple[str, int]
"""A name, and how many jobs before had the same name, target and scheme."""
Heading = tuple[str, str]


class Standing(NamedTuple):
    serial: int
    state: str
    verdict: str | None
    cause: str | None
    failed: bool

    @property
    def troubled(self) -> bool:
        return self.failed or self.verdict == "error"


class Column(Answer):
    target: str
    scheme: str


class Cell(Answer):
    job: Brief
    failed: bool
    """Whether it fails a build: a `fail`, or a strict `xpass`."""
    change: Change | None
    in_baseline: bool


class GridRow(Answer):
    name: str
    cells: list[Cell | None]


class Grid(Answer):
    run: RunSummary
    base: RunSummary | None
    baselines: list[RunSummary]
    """Earlier runs that went to their end."""
    changes: dict[Change, int]
    troubled: int
    """How many jobs failed or ended in an error."""
    columns: list[Column]
    rows: list[GridRow]
    matching: int
    """How many rows there are on all pages."""


def run_grid(
    sql: Connection, run_id: str, base_id: str | None, shown: Shown, search: str, page: slice
) -> Grid:
    run = run_summary(sql, run_id)
    baselines = _baselines(sql, run)
    base_id = base_id or _usual_baseline(sql, run, baselines)
    base = None if base_id in (None, "none") else run_summary(sql, str(base_id))
    now, then = _standings(sql, run_id), _standings(sql, base.id) if base else {}
    changes = {at: _change(job, then.get(at)) for at, job in now.items()} if base else {}
    urgency: dict[Case, int] = {}
    wanted = set()
    for at, job in now.items():
        case, change = at[0], changes.get(at)
        urgency[case] = min(urgency.get(case, 9), URGENCY.get(change, 9), _urgency(job))
        if shown in ("all", change) or (shown == "failures" and job.troubled):
            wanted.add(case)
    search = search.casefold()
    cases = [case for case in urgency if case in wanted and search in case[0].casefold()]
    cases.sort(key=urgency.__getitem__)
    headings = list(dict.fromkeys(heading for _, heading in now))
    places = [(case, heading) for case in cases[page] for heading in headings]
    briefs = briefs_of(sql, [now[at].serial for at in places if at in now])
    cells = {
        at: Cell(
            job=briefs[now[at].serial],
            failed=now[at].failed,
            change=changes.get(at),
            in_baseline=at in then,
        )
        for at in places
        if at in now
    }
    return Grid(
        run=run,
        base=base,
        baselines=baselines,
        changes=Counter(filter(None, changes.values())),
        troubled=sum(job.troubled for job in now.values()),
        columns=[Column(target=target, scheme=scheme) for target, scheme in headings],
        rows=[
            GridRow(name=case[0], cells=[cells.get((case, heading)) for heading in headings])
            for case in cases[page]
        ],
        matching=len(cases),
    )


def troubled_jobs(sql: Connection, run_id: str) -> list[str]:
    """The JSON of the jobs that failed or ended in an error."""
    serials = {job.serial for job in _standings(sql, run_id).values() if job.troubled}
    query = select(jobs.c.serial, jobs.c.job).filter_by(run_id=run_id).order_by(jobs.c.serial)
    rows = sql.execute(query.where(jobs.c.verdict != "pass"))
    return [job for serial, job in rows if serial in serials]


def _baselines(sql: Connection, run: RunSummary) -> list[RunSummary]:
    """Those of the same name come first."""
    before = sql.execute(select(runs.c.serial).filter_by(id=run.id)).scalar_one() - 1
    filters = [{"name_key": key_of(run.name)}, {}] if run.name else [{}]
    pages = (run_page(sql, having, [], before, BASELINES_OFFERED) for having in filters)
    return list({r.id: r for page in pages for r in page.runs if r.state == "done"}.values())


def _usual_baseline(sql: Connection, run: RunSummary, baselines: list[RunSummary]) -> str | None:
    if original := run.labels.get("rerun_of"):
        return original if sql.scalar(select(runs.c.id).filter_by(id=original)) else None
    named = [other for other in baselines if other.name == run.name]
    near = [other for other in named if other.labels.get("branch") == run.labels.get("branch")]
    return next((other.id for other in near + named), None)


def _standings(sql: Connection, run_id: str) -> dict[tuple[Case, Heading], Standing]:
    c = jobs.c
    xpasses = select(c.serial, c.job).filter_by(run_id=run_id, state="done", verdict="xpass")
    strict = {n for n, job in sql.execute(xpasses) if Xfail.parse(json.loads(job)["xfail"]).strict}
    query = select(c.serial, c.name, c.target, c.scheme, c.state, c.verdict, c.cause)
    rows = sql.execute(query.filter_by(run_id=run_id).order_by(c.serial)).all()
    seen: dict[tuple[str, str, str], int] = {}
    standings = {}
    for serial, name, target, scheme, state, verdict, cause in rows:
        repeat = seen[name, target, scheme] = seen.get((name, target, scheme), -1) + 1
        failed = verdict == "fail" or serial in strict
        standings[(name, repeat), (target, scheme)] = Standing(
            serial, state, verdict, cause, failed
        )
    return standings


def _change(job: Standing, old: Standing | None) -> Change | None:
    if job.failed and not (old and old.failed):
        return "new_failure"
    if job.verdict == "error":
        return None if old and (old.verdict, old.cause) == ("error", job.cause) else "new_error"
    was_wrong = old and old.cause and old.verdict != "error"
    if was_wrong and job.verdict and not job.cause:
        return "mended"
    return "still_failing" if job.failed else None


def _urgency(job: Standing) -> int:
    if job.troubled:
        return 1 if job.failed else 3
    # Rows that wait keep their places as they pass, so a filling grid does not jump about.
    return 5 if job.verdict in ("xfail", "xpass") else 6
