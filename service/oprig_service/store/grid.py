"""A run as a grid of cases by target, held against a baseline."""

from collections import Counter
from typing import Literal

from sqlalchemy import Connection, select

from oprig.job.fields import Answer
from oprig.protocol.records import RunSummary
from oprig.rules.changes import Kind, kind_of_change, pair_cases
from oprig_service.store.baselines import usual_baseline
from oprig_service.store.briefs import Brief, briefs_of
from oprig_service.store.records import run_page, run_summary
from oprig_service.store.standings import StoredJob, standings
from oprig_service.store.tables import jobs, key_of, runs

Shown = Literal[Kind, "failures", "all"]

BASELINES_OFFERED = 30
URGENCY: dict[Kind | None, int] = {"new_failure": 0, "new_error": 2, "mended": 4}

Case = tuple[str, int]
"""A name, and how many jobs before had the same name, target and scheme."""
Heading = tuple[str, str]


class Column(Answer):
    target: str
    scheme: str


class Cell(Answer):
    job: Brief
    failed: bool
    """Whether it fails a build: a `fail`, or a strict `xpass`."""
    change: Kind | None
    in_baseline: bool


class GridRow(Answer):
    name: str
    cells: list[Cell | None]


class Grid(Answer):
    run: RunSummary
    base: RunSummary | None
    baselines: list[RunSummary]
    """Earlier runs that went to their end."""
    changes: dict[Kind, int]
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
    base_id = base_id or usual_baseline(sql, run)
    base = None if base_id in (None, "none") else run_summary(sql, str(base_id))
    pairs = pair_cases(standings(sql, run_id), standings(sql, base.id) if base else [])
    now = _placed([job for job, _ in pairs])
    then = {at: old for at, (_, old) in zip(now, pairs, strict=True) if old}
    # A job that has yet to end has no verdict, but that is no news.
    ended = {at: job for at, job in now.items() if job.verdict} if base else {}
    changes = {at: kind_of_change(job, then.get(at)) for at, job in ended.items()}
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
    serials = {job.serial for job in standings(sql, run_id) if job.troubled}
    query = select(jobs.c.serial, jobs.c.job).filter_by(run_id=run_id).order_by(jobs.c.serial)
    rows = sql.execute(query.where(jobs.c.verdict != "pass"))
    return [job for serial, job in rows if serial in serials]


def _baselines(sql: Connection, run: RunSummary) -> list[RunSummary]:
    """Those of the same name come first."""
    before = sql.execute(select(runs.c.serial).filter_by(id=run.id)).scalar_one() - 1
    filters = [{"name_key": key_of(run.name)}, {}] if run.name else [{}]
    pages = (run_page(sql, having, [], before, BASELINES_OFFERED) for having in filters)
    return list({r.id: r for page in pages for r in page.runs if r.state == "done"}.values())


def _placed(in_order: list[StoredJob]) -> dict[tuple[Case, Heading], StoredJob]:
    seen: dict[tuple[str, str, str], int] = {}
    placed = {}
    for job in in_order:
        name, target, scheme = job.case
        repeat = seen[job.case] = seen.get(job.case, -1) + 1
        placed[(name, repeat), (target, scheme)] = job
    return placed


def _urgency(job: StoredJob) -> int:
    if job.troubled:
        return 1 if job.failed else 3
    # Rows that wait keep their places as they pass, so a filling grid does not jump about.
    return 5 if job.verdict in ("xfail", "xpass") else 6
