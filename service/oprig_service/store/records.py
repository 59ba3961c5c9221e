"""Reads jobs and runs back as records."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, Row, Select, exists, select

from oprig.errors import NotFound
from oprig.protocol.records import (
    Attempt,
    JobPage,
    JobProgress,
    JobRecord,
    RunPage,
    RunRecord,
    RunSummary,
    State,
)
from oprig.protocol.result import Verdict
from oprig.rules.need import Need
from oprig.spelling import quote
from oprig_service.store import job_states, live_workers
from oprig_service.store.documents import (
    labels_in,
    read_document,
    read_labels,
    read_result,
    read_tally,
)
from oprig_service.store.searching import Labelled, labelled_jobs, newest_runs
from oprig_service.store.tables import attempts, jobs, runs

# A job can hold megabytes of data, so a page ends early once it is this large.
PAGE_BYTES = 16 * 2**20
LONGEST_PAGE = 1000


def job_record(sql: Connection, job_id: str) -> JobRecord:
    found = _job_page(sql, select(jobs).filter_by(id=job_id), 1).jobs
    if not found:
        raise NotFound(f"there is no job {quote(job_id)}")
    return found[0]


def job_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> JobPage:
    """Lists the newest jobs first."""
    return _job_page(sql, labelled_jobs(sql, having, labelled, cursor, limit + 1), limit)


def run_record(sql: Connection, run_id: str, cursor: int | None, limit: int) -> RunRecord:
    """Returns a run, with a page of its jobs in the order in which they were written."""
    summary = run_summary(sql, run_id)
    query = select(jobs).filter_by(run_id=run_id).where(jobs.c.serial >= (cursor or 0))
    page = _job_page(sql, query.order_by(jobs.c.serial), limit)
    return RunRecord(**dict(summary), **dict(page))


def run_summary(sql: Connection, run_id: str) -> RunSummary:
    row = sql.execute(select(runs).filter_by(id=run_id)).first()
    if row is None:
        raise NotFound(f"there is no run {quote(run_id)}")
    return summary_of(sql, row)


def whole_run(sql: Connection, run_id: str) -> RunRecord:
    run = run_record(sql, run_id, None, LONGEST_PAGE)
    while run.next_cursor:
        page = run_record(sql, run_id, int(run.next_cursor), LONGEST_PAGE)
        run.jobs += page.jobs
        run.next_cursor = page.next_cursor
    return run


def run_page(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> RunPage:
    """Lists the newest runs first."""
    query = newest_runs({k: v for k, v in having.items() if k != "verdict"}, labelled, cursor)
    if verdict := having.get("verdict"):
        query = query.where(_with_verdict(verdict))
    rows = sql.execute(query.limit(limit + 1)).all()
    return RunPage(
        runs=[summary_of(sql, row) for row in rows[:limit]],
        next_cursor=str(rows[limit].serial) if rows[limit:] else None,
    )


def run_state(states: Mapping[State, int], *, cancelled: bool) -> State:
    total = sum(states.values())
    if states["queued"] or states["running"]:
        return "queued" if states["queued"] == total else "running"
    return "cancelled" if cancelled or states["cancelled"] == total else "done"


def _with_verdict(verdict: str) -> ColumnElement[bool]:
    """One job is enough to make a run fail, but it passes only if all do."""
    own, done = exists().where(jobs.c.run_id == runs.c.id), jobs.c.state == "done"
    if verdict == "pass":
        others = [other for other in get_args(Verdict) if other != verdict]
        undone = jobs.c.state.in_([state for state in get_args(State) if state != "done"])
        return ~own.where(undone) & ~own.where(done, jobs.c.verdict.in_(others))
    return own.where(done, jobs.c.verdict == verdict)


def _job_page(sql: Connection, query: Select[Any], limit: int) -> JobPage:
    rows: list[Row[Any]] = []
    size, next_cursor = 0, None
    with sql.execute(query.limit(limit + 1)) as found:
        for row in found:
            if len(rows) == limit or size > PAGE_BYTES:
                next_cursor = str(row.serial)
                break
            rows.append(row)
            size += len(row.job) + len(row.result or "")
    ids = [row.id for row in rows]
    tried: dict[str, list[Attempt]] = defaultdict(list)
    in_order = select(attempts).where(attempts.c.job_id.in_(ids)).order_by(attempts.c.number)
    for fields in map(dict, sql.execute(in_order).mappings()):
        tried[fields.pop("job_id")].append(Attempt.model_validate(fields))
    why = _objections(sql, {row.need for row in rows if row.state == "queued"})
    records = [_job_record(row, tried[row.id], why) for row in rows]
    if running := [record for record in records if record.state == "running"]:
        told = live_workers.progress_of(sql, jobs.c.id.in_([record.id for record in running]))
        for record in running:
            record.progress = told.get(record.id)
    return JobPage(jobs=records, next_cursor=next_cursor)


def _objections(sql: Connection, needs: set[str]) -> dict[str, str | None]:
    offers = live_workers.all_offers(sql) if needs else []
    return {need: Need.parse(need).objection(offers) for need in needs}


def _job_record(row: Row[Any], tried: list[Attempt], why: Mapping[str, str | None]) -> JobRecord:
    job = read_document(row.job)
    return JobRecord(
        id=row.id,
        name=row.name,
        labels=labels_in(job),
        state=row.state,
        target=row.target,
        scheme=row.scheme,
        toolchain=row.toolchain,
        run_id=row.run_id,
        created_at=row.created_at,
        finished_at=row.finished_at,
        waiting=why[row.need] if row.state == "queued" else None,
        job=job,
        attempts=tried,
        result=row.result and read_result(row.result),
    )


def _run_progress(sql: Connection, run_id: str) -> JobProgress | None:
    if not (
        told := live_workers.progress_of(sql, jobs.c.run_id == run_id, jobs.c.state == "running")
    ):
        return None
    stages = Counter(one.stage for one in told.values())
    return JobProgress(
        stage=stages.most_common(1)[0][0],
        samples_done=sum(one.samples_done for one in told.values()),
        samples=sum(one.samples for one in told.values()),
        tries=sum(one.tries for one in told.values()),
    )


def summary_of(sql: Connection, row: Row[Any]) -> RunSummary:
    tally = read_tally(row.tally) or job_states.tally(sql, row.id)
    states: Counter[Any] = Counter()
    verdicts: Counter[Any] = Counter()
    for state, verdict, count in tally:
        states[state] += count
        verdicts[verdict] += count
    waiting = None
    # While any of its jobs runs, the run is not held up.
    if states["queued"] and not states["running"]:
        first = select(jobs.c.need).filter_by(run_id=row.id, state="queued").limit(1)
        (waiting,) = _objections(sql, set(sql.scalars(first))).values()
    return RunSummary(
        id=row.id,
        name=row.name,
        labels=read_labels(row.labels),
        state=run_state(states, cancelled=row.cancelled),
        created_at=row.created_at,
        finished_at=row.finished_at,
        waiting=waiting,
        progress=_run_progress(sql, row.id) if states["running"] else None,
        total=states.total(),
        counts={verdict: verdicts[verdict] for verdict in get_args(Verdict)},
        states={state: states[state] for state in get_args(State)},
    )
