"""One job, from its description to its findings.

Each stage takes values and gives values. None of them writes to the journal: this module does.
The front ends are imported where they are used, as a worker may have only one of them.
"""

from collections.abc import Mapping
from dataclasses import replace

from oprig.job.schema import Job
from oprig_workers.cases.case import Case
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline import second_opinions
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.data_set import Tally, naming_sample
from oprig_workers.pipeline.inspection import inspect, within_budgets
from oprig_workers.pipeline.journal import Journal, Stages
from oprig_workers.pipeline.launching import Choice, choose_runner, launch_of
from oprig_workers.pipeline.preparation import describe, prepare
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pipeline.verdicts import Judge, Trial, keep_arrays
from oprig_workers.runners.protocol import Launch
from oprig_workers.vela.settings import memory_of


def execute(job: Job, bench: Bench, journal: Journal) -> None:
    """Raises `Stop` if the job ends early."""
    journal.add(describe(job))
    if job.out is not None:
        _call_one_kernel(job, bench, journal)
        return

    case, subject = _subject(job, bench, journal.stage)
    journal.add(subject.facts)
    with journal.stage("load"):
        memory = memory_of(job, subject.vela) if subject.vela else None
        journal.add(inspect(job, subject, memory))
        launch = launch_of(job, case, subject, bench, memory)

    measured: Mapping[str, int] = {}
    try:
        choice = choose_runner(launch, bench.runners)
        journal.add(choice.facts)
        if choice.executed not in ("firmware", "nothing"):
            journal.add(Facts(notes=list(subject.stand_ins)))
        tally = Tally(job, case)
        if (worst := _run_and_judge(tally, subject, launch, choice, journal)) is None:
            return
        measured = worst.execution.measured
    finally:
        # An estimate that is over its budget is a finding even if the program then faults.
        journal.add(within_budgets(job, journal.facts, measured))

    for opinion in second_opinions.wanted(worst, subject, choice, tally.leading_up):
        with journal.stage("second_opinion"):
            journal.add(opinion())


def _subject(job: Job, bench: Bench, stage: Stages) -> tuple[Case, Subject]:
    if job.program is None:
        from oprig_workers.pipeline.compiled import compile_subject

        case = prepare(job, bench, stage)
        return case, compile_subject(job, case, bench, stage)
    if job.program.format == "tflite":
        from oprig_workers.pipeline.tflite import tflite_subject

        return tflite_subject(job, bench, stage)
    from oprig_workers.pipeline.loaded import load_subject

    return load_subject(job, bench, stage)


def _run_and_judge(
    tally: Tally, subject: Subject, launch: Launch, choice: Choice, journal: Journal
) -> Trial | None:
    """Gives the worst sample's trial, or None if the runner runs nothing."""
    case = tally.case
    with journal.stage("run"):
        run, judge = choice.start(launch), Judge(subject, launch, choice, case.expected)
    for number, inputs in enumerate(case.each_sample):
        with naming_sample(launch, number, inputs), journal.stage("run", samples_done=number):
            execution = run(fed := subject.feed(inputs))
        if choice.executed == "nothing":
            journal.add(execution.facts)
            return None
        with journal.stage("judge", samples_done=number):
            tally.add(judge(inputs, replace(launch, inputs=fed), execution, tally.tolerance))
    assert tally.worst is not None
    with journal.stage("judge"):
        keep_arrays(tally.worst, subject)
        journal.add(tally.worst.execution.facts + tally.facts)
    return tally.worst


def _call_one_kernel(job: Job, bench: Bench, journal: Journal) -> None:
    from oprig_workers.pipeline import direct_call

    case = prepare(job, bench, journal.stage)
    with journal.stage("reference"):
        call = direct_call.plan(job, case, bench.limits)
    journal.add(call.facts)
    with journal.stage("run"):
        outcome = direct_call.run(call)
    with journal.stage("judge"):
        journal.add(direct_call.judge_call(call, outcome, bench))
