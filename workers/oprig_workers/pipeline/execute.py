"""One job, from its description to its findings.

Each stage takes values and gives values. Only this module and `running` write to the journal.
The front ends are imported where they are used, as a worker may have only one of them.
"""

from oprig.job.schema import Job
from oprig_workers.cases.case import Case
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline import second_opinions
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.calibration import describe_calibration
from oprig_workers.pipeline.inspection import inspect, within_budgets
from oprig_workers.pipeline.journal import Journal, Stages
from oprig_workers.pipeline.launching import choose_runner, launch_of
from oprig_workers.pipeline.preparation import describe, prepare
from oprig_workers.pipeline.running import SampleLoop
from oprig_workers.pipeline.subject import Subject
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
        journal.add(describe_calibration(job, case))
        memory = memory_of(job, subject.vela) if subject.vela else None
        journal.add(inspect(job, subject, memory))
        launch = launch_of(job, case, subject, bench, memory)

    # An estimate that is over its budget is a finding even if the program then faults.
    journal.revise(within_budgets(job, journal.facts, {}))
    choice = choose_runner(launch, bench.runners)
    journal.add(choice.facts)
    if choice.executed == "nothing":
        with journal.stage("run"):
            journal.add(Facts(notes=choice.runner.run(launch).notes))
        return
    if choice.executed != "firmware":
        journal.add(Facts(notes=list(subject.stand_ins)))
    judge = SampleLoop(case, subject, launch, choice, journal).run()
    journal.settle()

    assert judge.worst is not None
    journal.add(second_opinions.coarse_table(judge.worst))
    end = judge.worst_index + 1
    leading_up = case.each_sample[0 if job.is_ordered else end - 1 : end]
    for opinion in second_opinions.slow_ones(job, journal.facts, judge.worst, subject, leading_up):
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
