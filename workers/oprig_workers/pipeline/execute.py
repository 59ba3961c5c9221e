"""One job, from its description to its findings.

Each stage takes values and gives values. Only this module writes to the journal.
"""

from oprig.job.schema import Job
from oprig_workers.cases.case import Case
from oprig_workers.pipeline import direct_call, second_opinions
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.compiled import compile_subject
from oprig_workers.pipeline.inspection import inspect, within_budgets
from oprig_workers.pipeline.journal import Journal
from oprig_workers.pipeline.launching import choose_runner, launch_of
from oprig_workers.pipeline.loaded import load_subject
from oprig_workers.pipeline.preparation import describe, prepare
from oprig_workers.pipeline.verdicts import judge_outputs


def execute(job: Job, bench: Bench, journal: Journal) -> None:
    """Raises `Stop` if the job ends early."""
    journal.add(describe(job))
    case = prepare(job, bench, journal.stage)
    if job.out is not None:
        return _call_one_kernel(job, case, bench, journal)

    make_subject = load_subject if job.program else compile_subject
    subject = make_subject(job, case, bench, journal.stage)
    journal.add(subject.facts)
    with journal.stage("load"):
        journal.add(inspect(job, subject))
        launch = launch_of(job, case, subject, bench, journal.facts.performance)

    measured: dict[str, int] = {}
    try:
        choice = choose_runner(launch, bench.runners)
        journal.add(choice.facts)
        with journal.stage("run"):
            execution = choice.runner.run(launch)
        measured = execution.measured
        journal.add(execution.facts)
    finally:
        # An estimate that is over its budget is a finding even if the program then faults.
        journal.add(within_budgets(job, journal.facts.performance, measured))
    if choice.executed == "nothing":
        return None

    with journal.stage("judge"):
        trial = judge_outputs(case, subject, launch, choice, execution)
    journal.add(trial.facts)
    for opinion in second_opinions.wanted(trial):
        with journal.stage("second_opinion"):
            journal.add(opinion(trial))
    return None


def _call_one_kernel(job: Job, case: Case, bench: Bench, journal: Journal) -> None:
    with journal.stage("reference"):
        call = direct_call.plan(job, case, bench.limits)
    journal.add(call.facts)
    with journal.stage("run"):
        outcome = direct_call.run(call)
    with journal.stage("judge"):
        journal.add(direct_call.judge_call(call, outcome, bench))
