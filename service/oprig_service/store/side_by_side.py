"""Shows one model on each target, scheme, board and toolchain that it has been tried on."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection, select

from oprig.job.documents import write_json
from oprig.job.fields import Answer
from oprig.protocol.result import Result
from oprig_service.store import job_states
from oprig_service.store.documents import read_result
from oprig_service.store.history import HistoryKey, choose_branch
from oprig_service.store.job_summaries import JobSummary, summaries_of
from oprig_service.store.origins import EDITS, NO_BRANCH, Entry, by_commit, entries, entry_of
from oprig_service.store.tables import jobs, key_of

MOST_JOBS = 200
MOST_RESULTS = 24
JOBS_KEPT = 5000


class ModelResult(Answer):
    job: JobSummary
    board: str | None
    file: str | None
    """This is the digest of its `.pte` or `.tflite`."""
    result: Result | None
    trial: bool


class SideBySide(Answer):
    branch: str
    branches: list[str]
    results: list[ModelResult]
    more: int
    """This many were left out for want of room."""
    namesakes: list[JobSummary]
    """These are other models of the same name, each by its latest job."""


class _Traits(NamedTuple):
    model: str
    """Jobs of one file, op or graph have the same."""
    file: str | None
    board: str | None


def side_by_side(
    sql: Connection, name: str, run_id: str | None, branch: str | None, job_id: str | None
) -> SideBySide:
    """Returns the jobs of one run, or else the latest of each kind on a branch, and `job_id`."""
    having = {"name_key": key_of(name)}
    own = entry_of(sql, job_id) if job_id else None
    branch, branches = choose_branch(sql, having, branch or (own.branch if own else None))
    pinned = [own] if own and own.branch == branch and not run_id else []
    if run_id:
        found = list(islice(entries(sql, having | {"run_id": run_id}, None), MOST_JOBS))
    else:
        found = by_commit(sql, islice(_on_branch(sql, having, branch), MOST_JOBS))
    traits = {entry.serial: _traits(sql, entry.id) for entry in (*pinned, *found)}
    summaries, namesakes = summaries_of(sql, traits), dict[str, JobSummary]()
    if branch == NO_BRANCH and found and not run_id:
        # On a branch, a file takes the place of the one before it. Elsewhere it is another model.
        first = (pinned or found)[0]
        together = [first, *(one for one in found if one.run_id and one.run_id == first.run_id)]
        models = {traits[entry.serial].model for entry in together}
        for entry in found:
            if (model := traits[entry.serial].model) not in models:
                namesakes.setdefault(model, summaries[entry.serial])
        found = [entry for entry in found if traits[entry.serial].model in models]
    kinds = {
        serial: str((job.target, job.scheme, traits[serial].board or "", job.toolchain)).lower()
        for serial, job in summaries.items()
    }
    kept = {entry.serial: entry.trial for entry in (*pinned, *_latest_of_each(found, kinds))}
    shown = sorted(list(kept)[:MOST_RESULTS], key=lambda serial: (kinds[serial], serial))
    query = select(jobs.c.serial, jobs.c.result).where(jobs.c.serial.in_(shown))
    stored = {n: read_result(text) for n, text in sql.execute(query) if text}
    return SideBySide(
        branch=branch,
        branches=branches,
        results=[
            ModelResult(
                job=summaries[n],
                board=traits[n].board,
                file=traits[n].file,
                result=stored.get(n),
                trial=kept[n],
            )
            for n in shown
        ],
        more=len(kept) - len(shown),
        namesakes=list(namesakes.values())[:MOST_RESULTS],
    )


def _on_branch(sql: Connection, having: dict[str, str], branch: str) -> Iterator[Entry]:
    """Includes edited jobs, since that is how one tries another target from the dashboard."""
    found = filter(HistoryKey(branch=branch).is_on_branch, entries(sql, having, None))
    return (entry for entry in found if not entry.trial or EDITS in entry.labels)


def _latest_of_each(latest_first: list[Entry], kinds: dict[int, str]) -> Iterator[Entry]:
    """A trial stands beside the job before it, and gives way to a later one."""
    owners: dict[tuple[str, bool], object] = {}
    for entry in latest_first:
        kind, owner = kinds[entry.serial], entry.run_id or entry.serial
        is_outdated = entry.trial and (kind, False) in owners
        if not is_outdated and owners.setdefault((kind, entry.trial), owner) == owner:
            yield entry


def _traits(sql: Connection, job_id: str) -> _Traits:
    """Reads the job, since the result of one that did not compile names no board."""
    if not (known := _known(job_id)):
        job = job_states.document(sql, job_id)
        program, board = job.get("program"), job.get("board")
        known.append(
            _Traits(
                model=key_of(str(write_json([program, job.get("op"), job.get("graph")]))),
                file=program.get("blob") if isinstance(program, dict) else None,
                board=board.get("name", "its own board") if isinstance(board, dict) else board,
            )
        )
    return known[0]


@lru_cache(maxsize=JOBS_KEPT)
def _known(job_id: str) -> list[_Traits]:
    """Caches them, as a job can be megabytes, and never changes."""
    return []
