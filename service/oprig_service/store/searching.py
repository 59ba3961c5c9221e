"""Builds queries for the newest jobs or runs that pass some filters, each along an index."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    exists,
    func,
    or_,
    select,
)

from oprig_service.store.documents import labels_in, read_document, read_labels
from oprig_service.store.tables import CALL, job_labels, jobs, key_of, run_labels, runs

NARROW = {"id", "name_key", "run_id", "op"}
COMMON_LABELS = ("branch", "repository")
MOST_COMMITS = 50
LONE_JOBS_SEARCHED = 5000
NEWEST_TRIED = 3000
MOST_READ = 20_000
MOST_WORDS = 10

Label = tuple[str, ...]
"""A label is a name, and the values of which it must have one."""
Labelled = Sequence[Label]


def newest_runs(having: Mapping[str, str], labelled: Labelled, cursor: int | None) -> Select[Any]:
    query, serial = select(runs).where(*_conditions(runs, having)), runs.c.serial
    for label in labelled:
        found = run_labels.alias()
        query = query.join(found, found.c.owner == runs.c.serial).where(_is(found.c.key, label))
        # The label's index is then in order already, whether the label is rare or common.
        serial = found.c.owner
    return _from(query, serial, cursor)


def newest_jobs(having: Mapping[str, str], cursor: int | None) -> Select[Any]:
    query = select(jobs).where(*_conditions(jobs, having), ~jobs.c.id.startswith(CALL))
    return _from(query, jobs.c.serial, cursor)


def labelled_jobs(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int | None, limit: int
) -> Select[Any]:
    """A job has its own labels, and those of its run."""
    c, newest = jobs.c, newest_jobs(having, cursor)
    if having.keys() & NARROW or not labelled:
        return newest.where(*map(_carries, labelled)).limit(limit)
    # A common label fills a page from the newest jobs. A rare one is quicker found by its index.
    serials = newest.with_only_columns(c.serial)
    edge = sql.scalar(serials.offset(NEWEST_TRIED).limit(1))
    recent = serials.where(c.serial > (edge or -1), *map(_carries, labelled))
    found = list(sql.scalars(recent.limit(limit)))
    if len(found) < limit and edge is not None:
        found += _by_label(sql, having, labelled, edge, limit)
    return _from(select(jobs).where(c.serial.in_(found)), c.serial, None).limit(limit)


def _by_label(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, cursor: int, limit: int
) -> list[int]:
    """Finds the serials of the newest jobs that have a label, and of those whose run has it."""
    c, owner, verdict = jobs.c, job_labels.c.owner, having.get("verdict")
    rarest, *others = sorted(labelled, key=lambda label: label[0] in COMMON_LABELS)
    # As expressions, these cannot lead SQLite away from the label's index.
    rest = [c[name] + "" == value for name, value in having.items() if name != "verdict"]
    rest += map(_carries, others)
    outcome = [c.state == "done", c.verdict == verdict] if verdict else []

    owners = select(owner).where(_is(job_labels.c.key, rarest), owner <= cursor)
    own: Any = owners.where(exists().where(c.serial == owner, *outcome, *rest))
    if verdict and not rest and sql.scalar(owners.offset(MOST_READ).limit(1)):
        # Two long indexes are quicker walked in step than each of the jobs is read.
        own = owners.intersect(select(c.serial).where(c.verdict == verdict, c.serial <= cursor))
    newest_own = own.order_by(own.selected_columns.owner.desc())

    # A page's jobs all lie in the runs whose last such jobs are the newest.
    passing = select(c.serial).where(*outcome, *rest)
    last = _from(passing.where(c.run_id == runs.c.id), c.serial, cursor).limit(1).correlate(runs)
    latest = _runs_with(rarest).order_by(func.coalesce(last.scalar_subquery(), -1).desc())
    of_runs = _from(passing.where(c.run_id.in_(latest.limit(limit))), c.serial + 0, cursor)
    return [serial for query in (newest_own, of_runs) for serial in sql.scalars(query.limit(limit))]


def as_stored(sql: Connection, name: str, value: str) -> Label:
    """Finds a label that was typed with stray spaces, or with other capitals."""
    typed = name.strip(), value.strip()
    for label in ((name, value), typed, (typed[0].lower(), typed[1].lower())):
        if any(
            sql.scalar(select(exists().where(_is(table.c.key, label))))
            for table in (run_labels, job_labels)
        ):
            return label
    # An index holds only digests, so this reads the labels.
    text = json.dumps(typed[1])
    of_runs = select(runs.c.labels).where(runs.c.labels.icontains(text, autoescape=True))
    owners = select(job_labels.c.owner).distinct().order_by(job_labels.c.owner.desc())
    of_jobs = select(jobs.c.job).where(
        jobs.c.serial.in_(owners.limit(LONE_JOBS_SEARCHED)),
        jobs.c.job.icontains(text, autoescape=True),
    )
    found = [read_labels(labels) for labels in sql.scalars(of_runs.limit(MOST_COMMITS))]
    found += [labels_in(read_document(job)) for job in sql.scalars(of_jobs.limit(MOST_COMMITS))]
    wanted = [word.casefold() for word in typed]
    pairs = (pair for labels in found for pair in labels.items())
    return next((pair for pair in pairs if [word.casefold() for word in pair] == wanted), typed)


def runs_with_words(words: str) -> Select[Any]:
    """Finds each word in a run's id, name or labels. Whole values come first, then the newest."""
    c, query, whole = runs.c, select(runs), []
    for word in words.replace("=", " ").split()[:MOST_WORDS]:
        # A run's address stands for its id.
        word = word.rpartition("#/runs/")[2].partition("?")[0] or word
        stored = json.dumps(word)
        parts = ((c.id, word), (c.name, word), (c.labels, stored[1:-1]))
        query = query.where(or_(*(one.icontains(part, autoescape=True) for one, part in parts)))
        whole.append(c.labels.icontains(stored, autoescape=True).desc())
    return query.order_by(*whole, c.serial.desc())


def commit_label(sql: Connection, start: str) -> Label:
    """Finds the commits that begin so. An index holds only digests, so this reads the labels."""
    # As `json.dumps` writes a run's labels, and as a job is stored.
    of_runs = select(runs.c.labels).where(
        runs.c.labels.contains(f'"commit": "{start}', autoescape=True)
    )
    lone = select(jobs.c.serial).filter_by(run_id=None).order_by(jobs.c.serial.desc())
    of_jobs = select(jobs.c.job).where(
        jobs.c.serial.in_(lone.limit(LONE_JOBS_SEARCHED)),
        exists().where(job_labels.c.owner == jobs.c.serial),
        jobs.c.job.contains(f'"commit":"{start}', autoescape=True),
    )
    found = [read_document(text) for text in sql.scalars(of_runs.distinct())]
    found += [labels_in(read_document(job)) for job in sql.scalars(of_jobs.limit(MOST_COMMITS))]
    commits = {labels.get("commit", "") for labels in found}
    return "commit", start, *sorted(one for one in commits if one.startswith(start))[:MOST_COMMITS]


def _from(query: Select[Any], serial: ColumnElement[int], cursor: int | None) -> Select[Any]:
    return (query if cursor is None else query.where(serial <= cursor)).order_by(serial.desc())


def _is(key: ColumnElement[str], label: Label) -> ColumnElement[bool]:
    return key.in_([key_of(label[0], value) for value in label[1:]])


def _runs_with(label: Label) -> Select[Any]:
    return select(runs.c.id).join(run_labels).where(_is(run_labels.c.key, label))


def _carries(label: Label) -> ColumnElement[bool]:
    own = job_labels.alias()
    has_it = exists().where(own.c.owner == jobs.c.serial, _is(own.c.key, label))
    return has_it | _runs_with(label).where(runs.c.id == jobs.c.run_id).correlate(jobs).exists()


def _conditions(table: Table, having: Mapping[str, str]) -> list[ColumnElement[bool]]:
    """SQLite has no statistics here, and would as soon walk a target's jobs as a name's.

    So beside a filter that few rows pass, the others are expressions, which no index serves.
    """
    broad = having.keys() - NARROW if having.keys() & NARROW else ()
    return [
        (table.c[name] + "" if name in broad else table.c[name]) == value
        for name, value in having.items()
    ]
