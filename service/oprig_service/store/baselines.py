"""Finds a run's baseline among the stored runs, by the rule in `oprig.rules.baseline`."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal

from sqlalchemy import Connection, exists, select, type_coerce

from oprig.errors import NotFound
from oprig.protocol.records import RunSummary
from oprig.rules.baseline import BASELINE, TUNING, Candidate, choose_baseline
from oprig.spelling import quote
from oprig_service.store.documents import read_labels, read_tally
from oprig_service.store.searching import Labelled, newest_runs
from oprig_service.store.tables import UserText, jobs, key_of, runs

MAIN_BRANCHES = ("main", "master")
RERUN = "rerun_of"

Why = Literal["rerun", "build", "main", "previous"]


def labelled_baseline(
    sql: Connection,
    label: tuple[str, str],
    name: str | None,
    labels: Mapping[str, str],
    targets: Collection[str],
    run_id: str | None = None,
) -> str:
    """Finds the run that a label means to `run_id`, or else to a run that is about to be sent."""
    candidates = _candidates(sql, {}, [label], run_id)
    if found := choose_baseline(candidates, name, labels, _has_any(sql, targets)):
        return found.id
    reason = f"no finished run has the label {quote('='.join(label))}"
    if any(run.whole for run in candidates):
        reason += ", except those of this commit, of later ones, or of another repository"
    raise NotFound(reason)


def usual_baselines(sql: Connection, run: RunSummary) -> dict[Why, str]:
    """Lists the usual baselines that exist, the best first."""
    if TUNING in run.labels:
        return {}
    found: dict[Why, str | None] = {
        "rerun": sql.scalar(select(runs.c.id).filter_by(id=run.labels.get(RERUN, ""))),
        "build": sql.scalar(select(runs.c.id).filter_by(id=run.labels.get(BASELINE, ""))),
    }
    namesakes = {"name_key": key_of(run.name)} if run.name else {}
    branch = run.labels.get("branch")
    targets = set(sql.scalars(select(jobs.c.target).filter_by(run_id=run.id).distinct()))

    def best(having: Mapping[str, str], on: str | None) -> str | None:
        candidates = _candidates(sql, having, [("branch", on)] if on else [], run.id)
        candidates = [one for one in candidates if one.labels.get("branch") == on]
        chosen = choose_baseline(candidates, run.name, run.labels, _has_any(sql, targets))
        return chosen.id if chosen and (chosen.name == run.name or branch) else None

    # A run from outside CI has nothing to do with the main branch's other suites.
    on_main = (best({} if branch else namesakes, main) for main in MAIN_BRANCHES)
    found["main"] = next(filter(None, on_main), None)
    found["previous"] = None if branch in MAIN_BRANCHES else best(namesakes, branch)
    return {why: run_id for why, run_id in found.items() if run_id}


def _has_any(sql: Connection, targets: Collection[str]) -> Callable[[Candidate], bool]:
    # As an expression, the target cannot lead SQLite away from the index of a run's jobs.
    on_one = exists().where(type_coerce(jobs.c.target + "", UserText).in_(targets))
    return lambda run: (
        not targets or bool(sql.scalar(select(on_one.where(jobs.c.run_id == run.id))))
    )


def _candidates(
    sql: Connection, having: Mapping[str, str], labelled: Labelled, before: str | None
) -> list[Candidate]:
    c = runs.c
    last = sql.execute(select(c.serial).filter_by(id=before)).scalar_one() - 1 if before else None
    query = newest_runs(having, labelled, last).with_only_columns(c.id, c.name, c.labels, c.tally)
    return [
        Candidate(run_id, name, read_labels(labels), _is_whole(read_tally(tally)))
        for run_id, name, labels, tally in reversed(sql.execute(query).all())
    ]


def _is_whole(tally: list[tuple[str, str | None, int]]) -> bool:
    """Only a finished run has a tally."""
    judged = any(verdict != "error" for _, verdict, _ in tally)
    return judged and all(state == "done" for state, _, _ in tally)
