"""Shows one model on each target, scheme, board and toolchain that it has been tried on."""

from collections.abc import Iterator
from itertools import islice

from sqlalchemy import Connection, select

from oprig.job.fields import Answer
from oprig.protocol.result import Result
from oprig_service.store.documents import read_document, read_result
from oprig_service.store.history import EDITS, HistoryEntry, HistoryKey, choose_branch, entries
from oprig_service.store.job_summaries import JobSummary, summaries_of
from oprig_service.store.tables import jobs, key_of

MOST_JOBS = 200
MOST_RESULTS = 24


class ModelResult(Answer):
    job: JobSummary
    board: str | None
    result: Result | None
    trial: bool


class SideBySide(Answer):
    branch: str
    branches: list[str]
    results: list[ModelResult]
    more: int
    """This many were left out for want of room."""


def side_by_side(sql: Connection, name: str, run_id: str | None, branch: str | None) -> SideBySide:
    """Returns the jobs of one run, or else the latest of each kind on a branch."""
    having = {"name_key": key_of(name)}
    branch, branches = choose_branch(sql, having, branch)
    if run_id:
        found = list(islice(entries(sql, having | {"run_id": run_id}, None), MOST_JOBS))
    else:
        found = list(islice(_on_branch(sql, having, branch), MOST_JOBS))
    serials = [entry.serial for entry in found]
    summaries, boards = summaries_of(sql, serials), _boards(sql, serials)
    kinds = {n: (b.target, b.scheme, boards.get(n, ""), b.toolchain) for n, b in summaries.items()}
    owners: dict[object, object] = {}
    kept = []
    # A trial takes only a place that no other job has.
    for entry in sorted(found, key=lambda entry: entry.trial):
        owner = entry.run_id or entry.serial
        if owners.setdefault(kinds[entry.serial], owner) == owner:
            kept.append(entry)
    kept.sort(key=lambda entry: (str(kinds[entry.serial]).lower(), entry.serial))
    shown = {entry.serial: entry.trial for entry in kept[:MOST_RESULTS]}
    query = select(jobs.c.serial, jobs.c.result).where(jobs.c.serial.in_(shown))
    stored = {n: read_result(text) for n, text in sql.execute(query) if text}
    results = [
        ModelResult(job=summaries[n], board=boards.get(n), result=stored.get(n), trial=trial)
        for n, trial in shown.items()
    ]
    return SideBySide(
        branch=branch, branches=branches, results=results, more=len(kept) - len(shown)
    )


def _on_branch(sql: Connection, having: dict[str, str], branch: str) -> Iterator[HistoryEntry]:
    """Includes edited jobs, since that is how one tries another target from the dashboard."""
    line = HistoryKey(branch=branch)
    return (one for one in entries(sql, having, None) if line.holds(one) or EDITS in one.labels)


def _boards(sql: Connection, serials: list[int]) -> dict[int, str]:
    """Reads the jobs, since the result of one that did not compile names no board."""
    c = jobs.c
    query = select(c.serial, c.job).where(c.serial.in_(serials), c.job.contains('"board":'))
    given = {serial: read_document(job).get("board") for serial, job in sql.execute(query)}
    return {
        serial: board.get("name", "its own board") if isinstance(board, dict) else board
        for serial, board in given.items()
        if board
    }
