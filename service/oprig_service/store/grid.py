"""Lays a run out as a grid of cases by target and toolchain, compared with a baseline."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from sqlalchemy import Connection, select

from oprig.job.fields import Answer
from oprig.rules.baseline import TUNING
from oprig_service.store.baseline_choice import BaselineChoice, diff_of, pair_up
from oprig_service.store.diffs import NO_DIFF, FigureChange, Topic
from oprig_service.store.job_rows import JobRow, rows_of_run
from oprig_service.store.job_summaries import JobSummary, summaries_of
from oprig_service.store.records import run_summary
from oprig_service.store.run_cards import RunCard, card_of
from oprig_service.store.tables import jobs
from oprig_service.store.tuning import Candidate, candidates

Shown = Literal[Topic, "failures", "all"]

URGENCY: dict[Topic, int] = {"new_failure": 0, "newly_wrong": 0, "growth": 1, "new_error": 3}

Case = tuple[str, int]
"""A case is a name, and the count of earlier jobs with the same name and heading."""
Heading = tuple[str, str, str]


class Column(Answer):
    target: str
    scheme: str
    toolchain: str


class Cell(Answer):
    job: JobSummary
    failed: bool
    """This is true if it fails a build, as a `fail` or a strict `xpass` does."""
    topics: list[Topic]
    moved: list[FigureChange]
    in_baseline: bool


class GridRow(Answer):
    name: str
    cells: list[Cell | None]


class RunGrid(BaselineChoice):
    run: RunCard
    changes: dict[Topic, int]
    troubled: int
    """This many jobs failed or ended in an error."""
    columns: list[Column]
    rows: list[GridRow]
    matching: int
    """There are this many rows on all pages."""
    candidates: list[Candidate] | None
    """Only a tuning run has these."""


def run_grid(
    sql: Connection, run_id: str, base: str | None, shown: Shown, search: str, page: slice
) -> RunGrid:
    run, own = run_summary(sql, run_id), rows_of_run(sql, run_id)
    baseline_choice, pairs = pair_up(sql, run, own, base)
    diff, paired = (
        diff_of(sql, run, baseline_choice, pairs),
        {job.serial for job, old in pairs if old},
    )
    now = _placed(own)
    urgency: dict[Case, int] = {}
    wanted = set()
    for (case, _), job in now.items():
        topics = diff.get(job.serial, NO_DIFF).topics
        urgency[case] = min(urgency.get(case, 9), _urgency(job, topics))
        if shown == "all" or shown in topics or (shown == "failures" and job.troubled):
            wanted.add(case)
    search = search.casefold()
    cases = [case for case in urgency if case in wanted and search in case[0].casefold()]
    cases.sort(key=urgency.__getitem__)
    headings = _side_by_side(heading for _, heading in now)
    places = [at for case in cases[page] for heading in headings if (at := (case, heading)) in now]
    summaries = summaries_of(sql, [now[at].serial for at in places])

    def cell(job: JobRow | None) -> Cell | None:
        return job and Cell(
            job=summaries[job.serial],
            failed=job.failed,
            **diff.get(job.serial, NO_DIFF)._asdict(),
            in_baseline=job.serial in paired,
        )

    return RunGrid(
        **dict(baseline_choice),
        run=card_of(sql, run),
        changes=Counter(topic for each in diff.values() for topic in each.topics),
        troubled=sum(job.troubled for job in own),
        columns=list(map(column_of, headings)),
        rows=[
            GridRow(name=case[0], cells=[cell(now.get((case, heading))) for heading in headings])
            for case in cases[page]
        ],
        matching=len(cases),
        candidates=candidates(sql, run_id) if TUNING in run.labels else None,
    )


def column_of(heading: Heading) -> Column:
    target, scheme, toolchain = heading
    return Column(target=target, scheme=scheme, toolchain=toolchain)


def troubled_jobs(sql: Connection, run_id: str) -> list[str]:
    """Returns the JSON of the jobs that failed or ended in an error."""
    serials = {job.serial for job in rows_of_run(sql, run_id) if job.troubled}
    query = select(jobs.c.serial, jobs.c.job).filter_by(run_id=run_id).order_by(jobs.c.serial)
    rows = sql.execute(query.where(jobs.c.verdict != "pass"))
    return [job for serial, job in rows if serial in serials]


def _placed(in_order: list[JobRow]) -> dict[tuple[Case, Heading], JobRow]:
    seen: dict[tuple[str, Heading], int] = {}
    placed = {}
    for job in in_order:
        name, target, scheme = job.case
        heading = target, scheme, job.toolchain
        repeat = seen[name, heading] = seen.get((name, heading), -1) + 1
        placed[(name, repeat), heading] = job
    return placed


def _side_by_side(headings: Iterable[Heading]) -> list[Heading]:
    """Keeps the order of the run, but puts a target's toolchains next to each other."""
    each = list(dict.fromkeys(headings))
    targets = [heading[:2] for heading in each]
    return sorted(each, key=lambda heading: targets.index(heading[:2]))


def _urgency(job: JobRow, topics: Iterable[Topic]) -> int:
    # Rows that wait keep their places as they pass, so a filling grid does not jump about.
    own = 6 if job.verdict in ("xfail", "xpass") else 7
    own = 2 if job.failed else 4 if job.troubled else own
    return min([own, *(URGENCY.get(topic, 5) for topic in topics if topic != "unweighed")])
