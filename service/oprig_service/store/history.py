"""Lists a case over time, on one branch, without the trials that people make of it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice

from sqlalchemy import Connection

from oprig.job.fields import Answer
from oprig.protocol.records import JobRecord
from oprig.rules.baseline import same_repository
from oprig.rules.changes import job_key, pair_cases
from oprig_service.store.baselines import MAIN_BRANCHES
from oprig_service.store.job_rows import JobRow, job_rows
from oprig_service.store.job_summaries import JobSummary, JobSummaryPage, summaries_of
from oprig_service.store.origins import (
    MOST_LOOKED_AT,
    NO_BRANCH,
    Entry,
    by_commit,
    entries,
    entry_of,
    place_of,
)
from oprig_service.store.tables import jobs, key_of

CASE = {"target", "scheme", "toolchain"}
LOOKED_AT_FOR_BRANCHES = 300
LOOKED_AT_FOR_NAMESAKES = 20
# So many more are read than are shown, as a retry of an old commit may be among the newest.
RETRIES = 20


class HistoryKey(Answer):
    """Says which history is meant."""

    branch: str
    repository: str | None = None

    def is_on_branch(self, entry: Entry) -> bool:
        own = {"repository": self.repository} if self.repository else {}
        return entry.branch == self.branch and same_repository(entry.labels, own)

    def holds(self, entry: Entry) -> bool:
        return self.is_on_branch(entry) and not entry.trial


class History(JobSummaryPage):
    branch: str
    branches: list[str]
    namesakes: list[JobSummary]
    """These are other cases of the same name, each by its latest job."""


class Past(HistoryKey):
    """Holds the results that came before a job."""

    trial: bool
    earlier: list[JobSummary]
    """These are of the earlier commits on its own branch, the latest first."""
    on_main: JobSummary | None
    """A job of another branch has the main branch's last result before it here."""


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
    job_id: str | None,
    branch: str | None,
    repository: str | None,
    cursor: int | None,
    limit: int,
) -> History:
    """Of several cases with one name, it follows that of `job_id`, or else of the latest job."""
    own = entry_of(sql, job_id) if job_id else None
    branch, branches = choose_branch(sql, having, branch or (own.branch if own else None))
    line = HistoryKey(branch=branch, repository=repository)
    latest = list(islice(filter(line.holds, entries(sql, having, None)), LOOKED_AT_FOR_NAMESAKES))
    if not (own := own or next(iter(latest), None)):
        return History(jobs=[], branch=branch, branches=branches, namesakes=[])
    page, after = list[Entry](), None
    for count, entry in enumerate(entries(sql, having, cursor), 1):
        if count == MOST_LOOKED_AT or (line.holds(entry) and len(page) == limit):
            after = str(entry.serial)
            break
        if line.holds(entry):
            page.append(entry)
    listed = by_commit(sql, _counterparts(sql, having, own, page))
    namesakes = list(_namesakes(sql, having, own, latest))
    found = summaries_of(sql, [entry.serial for entry in (*listed, *namesakes)], whole=True)
    return History(
        jobs=[found[entry.serial] for entry in listed],
        next_cursor=after,
        branch=branch,
        branches=branches,
        namesakes=[found[entry.serial] for entry in namesakes],
    )


def past_of(sql: Connection, record: JobRecord, limit: int) -> Past:
    having = {"name_key": key_of(record.name)} | record.model_dump(include=CASE)
    if not (own := entry_of(sql, record.id)):
        # A call of a device is in no list.
        return Past(branch=NO_BRANCH, trial=True, earlier=[], on_main=None)
    repository, own_place = own.labels.get("repository"), place_of(sql, own)

    def before(branch: str, most: int) -> list[JobSummary]:
        line = HistoryKey(branch=branch, repository=repository)
        found = (
            one
            for one in entries(sql, having, own.serial - 1)
            if one.done and line.holds(one)
            if branch != own.branch or place_of(sql, one) < own_place
        )
        same = islice(_counterparts(sql, having, own, found), most + RETRIES)
        serials = [entry.serial for entry in by_commit(sql, same)[:most]]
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


def _namesakes(
    sql: Connection, having: Mapping[str, str], own: Entry, latest: list[Entry]
) -> Iterator[Entry]:
    """Yields the first job of each case among these, but for the case of `own`."""
    while True:
        same = {entry.serial for entry in (own, *_counterparts(sql, having, own, latest))}
        if not (latest := [entry for entry in latest if entry.serial not in same]):
            return
        yield (own := latest[0])


def _counterparts(
    sql: Connection, having: Mapping[str, str], own: Entry, others: Iterable[Entry]
) -> Iterator[Entry]:
    """Keeps the jobs of the same case. Of a run's, that is the one that CI would pair with it."""

    def with_its_name(entry: Entry) -> list[JobRow]:
        if entry.run_id is None:
            return job_rows(sql, jobs.c.serial == entry.serial)
        same = (jobs.c[name] + "" == value for name, value in having.items() if name != "name_key")
        named = jobs.c.name_key == having["name_key"]
        return job_rows(sql, named, jobs.c.run_id + "" == entry.run_id, *same)

    ours = with_its_name(own)
    for _, group in groupby(others, lambda entry: entry.run_id or entry.serial):
        together = {entry.serial: entry for entry in group}
        for job, old in pair_cases(ours, with_its_name(next(iter(together.values())))):
            other = together.get(old.serial) if old and job.serial == own.serial else None
            if old and other and _is_one_case(own, job, other, old):
                yield other


def _is_one_case(own: Entry, job: JobRow, other: Entry, old: JobRow) -> bool:
    """A job may change from one build of a suite to the next. Otherwise the two must be equal."""
    shorter, longer = sorted((own.run_name or "", other.run_name or ""), key=len)
    # `pytest tests -k conv` has the cases of `pytest tests`.
    is_one_suite = longer.startswith(shorter) if shorter else not longer
    in_runs = own.run_id and other.run_id
    are_builds = in_runs or own.labels.get("commit") != other.labels.get("commit")
    if not (own.trial or (is_one_suite and are_builds)):
        return job_key(job) == job_key(old)
    # Without a branch, nothing says that one `model.tflite` takes the place of another.
    return own.branch != NO_BRANCH or job.job.get("program") == old.job.get("program")
