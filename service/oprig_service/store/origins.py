"""Lists the jobs of a name, each with its branch and its commit's place in that branch."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, exists, func, select

from oprig.diagnosis.requests import EXPLAINS
from oprig.rules.baseline import TUNING
from oprig_service.store.baselines import RERUN
from oprig_service.store.documents import labels_in, read_document, read_labels
from oprig_service.store.searching import newest_jobs
from oprig_service.store.tables import job_labels, jobs, key_of, run_labels, runs

NO_BRANCH = "-"
"""git allows no branch this name."""
EDITS = "edits"
MADE_FROM = (EXPLAINS, EDITS, RERUN, "shrinks", "reproduces")
"""A trial names the job or the run that it was made from in one of these labels."""
INHERITED = ("branch", "repository")
MOST_GENERATIONS = 50
BATCHES = (1, 19, 80, *[100] * 19)
MOST_LOOKED_AT = sum(BATCHES)

# A job can be megabytes, so it is read only where its run does not tell enough.
_UNTOLD = ~runs.c.labels.contains('"branch": ') & exists().where(
    job_labels.c.owner == jobs.c.serial
)
_LABELS = runs.c.labels, case((jobs.c.run_id.is_(None) | _UNTOLD, jobs.c.job)).label("job")
_WITH_RUN = runs.c.id == jobs.c.run_id
_OF_JOB = select(*_LABELS).outerjoin_from(jobs, runs, _WITH_RUN).where(jobs.c.id == bindparam("id"))
_OF_RUN = select(runs.c.labels).where(runs.c.id == bindparam("id"))


def _first_with_commit(labels: Any) -> Any:
    other = labels.alias()
    on_branch = exists().where(other.c.owner == labels.c.owner, other.c.key == bindparam("branch"))
    first = select(labels.c.owner).where(labels.c.key == bindparam("commit"), on_branch)
    return first.order_by(labels.c.owner).limit(1).scalar_subquery()


_FIRST_RUN = select(runs.c.id).where(runs.c.serial == _first_with_commit(run_labels))
_FIRST_JOBS = select(
    select(func.min(jobs.c.serial))
    .where(jobs.c.run_id == _FIRST_RUN.scalar_subquery())
    .scalar_subquery(),
    _first_with_commit(job_labels),
)


class Entry(NamedTuple):
    serial: int
    id: str
    run_id: str | None
    run_name: str | None
    done: bool
    labels: Mapping[str, str]
    """These are its run's labels, and its own where the run names no branch."""
    trial: bool

    @property
    def branch(self) -> str:
        """A trial is on the branch of what it was made from."""
        return self.labels.get("branch") or NO_BRANCH


def entries(sql: Connection, having: Mapping[str, str], cursor: int | None) -> Iterator[Entry]:
    """Yields the one that was sent last first."""
    c, labels_of = jobs.c, cache(partial(_labels_of, sql))
    for size in BATCHES:
        query = newest_jobs(having, cursor).limit(size).outerjoin(runs, _WITH_RUN)
        query = query.with_only_columns(c.serial, c.id, c.run_id, runs.c.name, c.state, *_LABELS)
        if not (rows := sql.execute(query).all()):
            return
        for row in rows:
            job = read_document(row.job or "")
            labels = labels_in(job) | read_labels(row.labels)
            diagnosis = row.run_id is None and (job.get("explain") or job.get("keep_values"))
            trial = bool(diagnosis or labels.keys() & {*MADE_FROM, TUNING})
            origin = labels
            for _ in range(MOST_GENERATIONS):
                if "branch" in origin or not (source := _made_from(origin)):
                    break
                origin = labels_of(source)
            labels = {name: origin[name] for name in INHERITED if name in origin} | labels
            yield Entry(
                row.serial, row.id, row.run_id, row.name, row.state == "done", labels, trial
            )
        cursor = rows[-1].serial - 1


def entry_of(sql: Connection, job_id: str) -> Entry | None:
    return next(entries(sql, {"id": job_id}, None), None)


def _made_from(labels: Mapping[str, str]) -> str | None:
    return next(filter(None, map(labels.get, MADE_FROM)), None)


def _labels_of(sql: Connection, record_id: str) -> dict[str, str]:
    """Takes the id of a job or of a run. One that has been pruned has no labels."""
    if row := sql.execute(_OF_JOB, {"id": record_id}).first():
        return labels_in(read_document(row.job or "")) | read_labels(row.labels)
    return read_labels(sql.scalar(_OF_RUN, {"id": record_id}))


def place_of(sql: Connection, entry: Entry) -> int:
    """As for a baseline, a commit's place is that of its first job, however late it is retried."""
    if entry.trial or not (commit := entry.labels.get("commit")):
        return entry.serial
    keys = {"commit": key_of("commit", commit), "branch": key_of("branch", entry.branch)}
    return min([entry.serial, *filter(None, sql.execute(_FIRST_JOBS, keys).one())])


def by_commit(sql: Connection, found: Iterable[Entry]) -> list[Entry]:
    """Puts the latest commit first, and of one commit the last job."""
    return sorted(found, key=lambda entry: (place_of(sql, entry), entry.serial), reverse=True)
