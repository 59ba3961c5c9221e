"""Chooses what a run's page compares it with: another run, or one of its own toolchains."""

import math
from itertools import product

from pydantic import Field
from sqlalchemy import Connection, select

from oprig.errors import NotFound
from oprig.job.fields import Answer
from oprig.protocol.records import JobRecord, RunSummary
from oprig.rules.baseline import ALLOW_GROWTH, BASELINE, TUNING
from oprig.rules.changes import kind_of_change, pair_cases
from oprig.rules.comparison import ALLOWED_GROWTH, Growth, growth_of
from oprig.spelling import quote
from oprig_service.store.baselines import MAIN_BRANCHES, Why, usual_baselines
from oprig_service.store.diffs import JobDiff, Pairs, across_toolchains, against_a_run
from oprig_service.store.job_rows import JobRow, job_rows, rows_of_run
from oprig_service.store.records import run_page, run_summary, summary_of
from oprig_service.store.searching import runs_with_words
from oprig_service.store.tables import jobs, key_of, runs

NONE = "none"
TOOLCHAIN = "toolchain:"
BASELINES_OFFERED = 10
BASELINES_FOUND = 20


class BaselineOption(RunSummary):
    why: Why | None = None


class BaselineChoice(Answer):
    against: str = NONE
    """This is a run's id, `toolchain:NAME`, or `none`."""
    base: BaselineOption | None = None
    baselines: list[BaselineOption]
    """The usual baselines come first, and then earlier runs that went to their end."""
    toolchains: list[str]
    allowed_growth: float
    remarks: list[str] = Field(default_factory=list)


def pair_up(
    sql: Connection, run: RunSummary, own: list[JobRow], asked: str | None
) -> tuple[BaselineChoice, Pairs]:
    """Returns the jobs that are compared, each with its counterpart if it has one."""
    if TUNING in run.labels:
        return BaselineChoice(baselines=[], toolchains=[], allowed_growth=ALLOWED_GROWTH), []
    usual = usual_baselines(sql, run)
    choices = _choices(sql, run, usual)
    toolchains = list(dict.fromkeys(job.toolchain for job in own))
    across = [TOOLCHAIN + name for name in toolchains if toolchains[1:]]
    remarks = []
    if asked and asked not in (NONE, *across, *choices):
        try:
            choices = {asked: BaselineOption(**dict(run_summary(sql, asked)))} | choices
        except NotFound as error:
            remarks.append(f"The baseline in the address is not used: {error}.")
            asked = None
    if not asked and "build" not in usual and (gone := run.labels.get(BASELINE)):
        remarks.append(f"Its build's baseline, {quote(gone)}, is not on this service.")
    # Unless its build names a baseline, a run on several toolchains is there to compare those.
    against = asked or usual.get("rerun") or usual.get("build")
    against = against or next(iter([*across, *usual.values()]), NONE)
    baseline_choice = BaselineChoice(
        against=against,
        base=choices.get(against),
        baselines=list(choices.values()),
        toolchains=toolchains,
        allowed_growth=_allowed_growth(run),
        remarks=remarks,
    )
    if against in across:
        return baseline_choice, _across(own, against.removeprefix(TOOLCHAIN), toolchains)
    return baseline_choice, [] if against == NONE else pair_cases(own, rows_of_run(sql, against))


def diff_of(
    sql: Connection, run: RunSummary, baseline_choice: BaselineChoice, pairs: Pairs
) -> dict[int, JobDiff]:
    between = run.id, baseline_choice.against
    if baseline_choice.base is None:
        return across_toolchains(sql, between, pairs)
    return against_a_run(sql, between, pairs, baseline_choice.allowed_growth)


def growth_in_run(sql: Connection, run: RunSummary, record: JobRecord) -> list[Growth]:
    """Returns one job's growth against its run's usual baseline."""
    if not (base_id := next(iter(usual_baselines(sql, run).values()), None)):
        return []
    named = jobs.c.name_key == key_of(record.name)
    now, then = (job_rows(sql, named, jobs.c.run_id + "" == one) for one in (run.id, base_id))
    return [
        growth
        for job, old in pair_cases(now, then)
        if old and job.id == record.id
        for growth in growth_of(job, old, kind_of_change(job, old), _allowed_growth(run))
    ]


def find_baselines(sql: Connection, run_id: str, words: str) -> list[RunSummary]:
    """Searches all other runs, whether earlier or later."""
    query = runs_with_words(words).where(runs.c.id != run_id)
    query = query.where(~runs.c.labels.contains(f'"{TUNING}": ')).limit(BASELINES_FOUND)
    return [summary_of(sql, row) for row in sql.execute(query).all()]


def _across(own: list[JobRow], first: str, toolchains: list[str]) -> Pairs:
    on = {name: [job for job in own if job.toolchain == name] for name in toolchains}
    old = on.pop(first)
    return [pair for new in on.values() for pair in pair_cases(new, old)]


def _choices(sql: Connection, run: RunSummary, usual: dict[Why, str]) -> dict[str, BaselineOption]:
    """After the usual baselines, runs of the same name come first, and main's before others."""
    found: dict[str, BaselineOption] = {}
    for why, run_id in usual.items():
        found.setdefault(run_id, BaselineOption(**dict(run_summary(sql, run_id)), why=why))
    before = sql.execute(select(runs.c.serial).filter_by(id=run.id)).scalar_one() - 1
    namesakes = [{"name_key": key_of(run.name)}] if run.name else []
    for having, labelled in product([*namesakes, {}], [[("branch", *MAIN_BRANCHES)], []]):
        for other in run_page(sql, having, labelled, before, BASELINES_OFFERED).runs:
            if other.state == "done" and TUNING not in other.labels:
                found.setdefault(other.id, BaselineOption(**dict(other)))
    return found


def _allowed_growth(run: RunSummary) -> float:
    try:
        share = float(run.labels[ALLOW_GROWTH]) / 100
    except (KeyError, ValueError):
        return ALLOWED_GROWTH
    return share if 0 <= share < math.inf else ALLOWED_GROWTH
