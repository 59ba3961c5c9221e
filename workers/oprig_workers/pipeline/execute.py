"""Compiles, runs and judges one job. Start reading the worker here.

Each stage adds measurements and findings (failures or errors) to a `ResultBuilder`. `run_job` in
`toolchains/child/loop.py` then diagnoses a failure, and pipes the result to the worker's process.
There `PartialResult.conclude` has `oprig.rules.verdict.conclude` decide the verdict.
"""

from contextlib import closing
from typing import NamedTuple

from oprig.job.schema import Job
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging import noise
from oprig_workers.judging.judge import Judge
from oprig_workers.messages.clues import leaving
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline import input_ties
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.diagnostics import find_coarse_lut
from oprig_workers.pipeline.expected_outputs import explain_expected
from oprig_workers.pipeline.inspection import check_budgets, describe_job
from oprig_workers.pipeline.launching import choose_runner
from oprig_workers.pipeline.loading import load_job
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.pipeline.sample_loop import SampleLoop
from oprig_workers.runners.protocol import Launch
from oprig_workers.runners.sessions import run_from_reset


class JudgedRun(NamedTuple):
    """A diagnosis starts from the program and the judge that has seen its samples."""

    under_test: ProgramUnderTest
    judge: Judge


class Running(NamedTuple):
    """A program that faults leaves this as a clue."""

    under_test: ProgramUnderTest
    launch: Launch
    runner: str


def execute(job: Job, context: JobContext, builder: ResultBuilder) -> JudgedRun | None:
    """Returns None if no sample was judged, and raises `Stop` if the job ends early."""
    builder.add(describe_job(job))
    if job.out is not None:
        # The job calls one CPU kernel directly. That needs torch, which a worker for TFLite lacks.
        from oprig_workers.pipeline.kernel_job import execute_kernel_job

        execute_kernel_job(job, context, builder)
        return None

    under_test, launch = load_job(job, context, builder)
    job = launch.job

    # An estimate that is over its budget is a finding even if the program then faults.
    builder.set_provisional(check_budgets(job, builder.found, measured={}))
    choice = choose_runner(launch, context.runners)
    builder.add(choice.found)
    if choice.executed == "nothing":
        with builder.stage("run"), closing(choice.open(launch)) as session:
            builder.add(PartialResult(notes=run_from_reset(session, launch.inputs).notes))
        return None

    with leaving(Running(under_test, launch, choice.name)):
        with builder.stage("run"):
            under_test = input_ties.settle(under_test, launch, choice)
        judge = SampleLoop(
            under_test, launch, choice, builder, context.limits, context.shares
        ).run()
    builder.commit_provisional()
    builder.add(find_coarse_lut(judge.worst))
    if judge.worst.findings and job.measure_noise:
        with builder.stage("second_opinion"):
            builder.add(noise.measure(judge.worst, builder.found.outputs, job.tolerance))
    if job.expect.outputs and any(one.cause == "mismatch" for one in builder.found.findings):
        with builder.stage("second_opinion"):
            sample = judge.worst.sample
            builder.add(explain_expected(under_test, launch, choice.runner, sample, builder.found))
    return JudgedRun(under_test, judge)
