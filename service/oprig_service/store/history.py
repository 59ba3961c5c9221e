"""Lists a case or a model over time, on one branch, without the trials that people make of it."""

from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, exists, select

from oprig.diagnosis.requests import EXPLAINS
from oprig.job.fields import Answer
from oprig.protocol.records import JobRecord
from oprig.rules.baseline import same_repository
from oprig.rules.changes import pair_cases
from oprig_service.store.baselines import MAIN_BRANCHES, RERUN
from oprig_service.store.documents import labels_in, read_document, read_labels
from oprig_service.store.job_rows import JobRow, job_rows
from oprig_service.store.job_summaries import JobSummary, JobSummaryPage, summaries_of
from oprig_service.store.searching import newest_jobs
from oprig_service.store.tables import job_labels, jobs, key_of, runs

NO_BRANCH = "-"
"""git allows no branch this name."""
CASE = {"target", "scheme", "toolchain"}
EDITS = "edits"
TRIAL_LABELS = (EXPLAINS, EDITS, RERUN, "shrinks", "reproduces")
BATCHES = (1, 19, 80, *[100] * 19)
MOST_LOOKED_AT = sum(BATCHES)
LOOKED_AT_FOR_BRANCHES = 300


class HistoryEntry(NamedTuple):
    serial: int
    run_id: str | None
    done: bool
    labels: Mapping[str, str]
    """These are its run's labels, and its own where the run names no branch."""
    trial: bool

    @property
    def branch(self) -> str:
        return self.labels.get("branch") or NO_BRANCH


class HistoryKey(Answer):
    """Says which history is meant."""

    branch: str
    repository: str | None = None

    def holds(self, entry: HistoryEntry) -> bool:
        own = {"repository": self.repository} if self.repository else {}
        return (
            entry.branch == self.branch and not entry.trial and same_repository(entry.labels, own)
        )


class History(JobSummaryPage):
    branch: str
    branches: list[str]


class Past(HistoryKey):
    """Holds the results that came before a job."""

    trial: bool
    earlier: list[JobSummary]
    """These are on its own branch, the newest first."""
    on_main: JobSummary | None
    """A job of another branch has the main branch's last result before it here."""


def entries(
    sql: Connection, having: Mapping[str, str], cursor: int | None
) -> Iterator[HistoryEntry]:
    """Yields the newest first."""
    c = jobs.c
    # A job can be megabytes, so it is read only where its run does not tell enough.
    untold = ~runs.c.labels.contains('"branch": ') & exists().where(job_labels.c.owner == c.serial)
    document = case((c.run_id.is_(None) | untold, c.job)).label("job")
    for size in BATCHES:
        query = newest_jobs(having, [], cursor, size).outerjoin(runs, runs.c.id == c.run_id)
        query = query.with_only_columns(c.serial, c.run_id, c.state, runs.c.labels, document)
        if not (found := list(map(_entry, sql.execute(query)))):
            return
        yield from found
        cursor = found[-1].serial - 1


def _entry(row: Any) -> HistoryEntry:
    job = read_document(row.job or "")
    labels = labels_in(job) | read_labels(row.labels)
    diagnosis = row.run_id is None and (job.get("explain") or job.get("keep_values"))
    trial = bool(diagnosis) or any(name in labels for name in TRIAL_LABELS)
    return HistoryEntry(row.serial, row.run_id, row.state == "done", labels, trial)


def choose_branch(
    sql: Connection, having: Mapping[str, str], asked: str | None
) -> tuple[str, list[str]]:
    """Picks the branch that is asked for, else main, else the latest. Also lists the others."""
    latest = islice(entries(sql, having, None), LOOKED_AT_FOR_BRANCHES)
    branches = list(dict.fromkeys(entry.branch for entry in latest if not entry.trial))
    branches.sort(key=lambda branch: branch not in MAIN_BRANCHES)
    chosen = asked or next(iter(branches), NO_BRANCH)
    return chosen, branches + ([chosen] if chosen not in branches else [])


def case_history(
    sql: Connection,
    having: Mapping[str, str],
    branch: str | None,
    repository: str | None,
    cursor: int | None,
    limit: int,
) -> History:
    branch, branches = choose_branch(sql, having, branch)
    line, serials, after = HistoryKey(branch=branch, repository=repository), list[int](), None
    for count, entry in enumerate(entries(sql, having, cursor), 1):
        if count == MOST_LOOKED_AT or (line.holds(entry) and len(serials) == limit):
            after = str(entry.serial)
            break
        if line.holds(entry):
            serials.append(entry.serial)
    found = summaries_of(sql, serials, whole=True)
    listed = [found[serial] for serial in serials]
    return History(jobs=listed, next_cursor=after, branch=branch, branches=branches)


def past_of(sql: Connection, record: JobRecord, limit: int) -> Past:
    serial = sql.execute(select(jobs.c.serial).filter_by(id=record.id)).scalar_one()
    having = {"name_key": key_of(record.name)} | record.model_dump(include=CASE)
    own = next(entries(sql, having, serial))
    repository = own.labels.get("repository")

    def before(branch: str, most: int) -> list[JobSummary]:
        line = HistoryKey(branch=branch, repository=repository)
        found = (one for one in entries(sql, having, serial - 1) if one.done and line.holds(one))
        serials = list(islice(_counterparts(sql, having, own, found), most))
        summaries = summaries_of(sql, serials)
        return [summaries[serial] for serial in serials]

    mains = () if own.branch in (*MAIN_BRANCHES, NO_BRANCH) else MAIN_BRANCHES
    return Past(
        branch=own.branch,
        repository=repository,
        trial=own.trial,
        earlier=[] if own.trial else before(own.branch, limit),
        on_main=next((job for main in mains for job in before(main, 1)), None),
    )


def _counterparts(
    sql: Connection, having: Mapping[str, str], own: HistoryEntry, others: Iterator[HistoryEntry]
) -> Iterator[int]:
    """Of a run's jobs with this name, this keeps the one that CI would pair with this job."""

    def namesakes(entry: HistoryEntry) -> list[JobRow]:
        if entry.run_id is None:
            return job_rows(sql, jobs.c.serial == entry.serial)
        same = (jobs.c[name] + "" == value for name, value in having.items() if name != "name_key")
        named = jobs.c.name_key == having["name_key"]
        return job_rows(sql, named, jobs.c.run_id + "" == entry.run_id, *same)

    ours = namesakes(own)
    for _, (entry, *_) in groupby(others, lambda entry: entry.run_id or entry.serial):
        if entry.run_id is None or entry.run_id != own.run_id:
            pairs = pair_cases(ours, namesakes(entry))
            yield from (old.serial for job, old in pairs if old and job.serial == own.serial)
