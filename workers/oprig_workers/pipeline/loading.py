"""Takes a job as far as a program that is ready to run, with what is known of it by then."""

from oprig.job.schema import Job
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.frontends.registry import front_end_for
from oprig_workers.pipeline.calibration import describe_calibration
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.fitting import prepare_to_fit
from oprig_workers.pipeline.inspection import inspect_program
from oprig_workers.pipeline.launching import launch_of
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.runners.protocol import Launch
from oprig_workers.speed.estimate import estimate_speed
from oprig_workers.targets.vela_settings import memory_of


def load_job(
    job: Job, context: JobContext, builder: ResultBuilder
) -> tuple[ProgramUnderTest, Launch]:
    """The launch has the job with the options that it was compiled with in the end."""
    prepare = front_end_for(job)
    job, under_test = prepare_to_fit(job, lambda changed: prepare(changed, context, builder.stage))
    builder.add(under_test.found)
    with builder.stage("load"):
        if under_test.is_calibrated:
            builder.add(describe_calibration(under_test.data))
        memory = memory_of(job, under_test.vela) if under_test.vela else None
        builder.add(inspect_program(job, under_test, memory))
        under_test, timed = estimate_speed(job, under_test, builder.found)
        builder.add(timed)
        launch = launch_of(job, under_test, context, memory)
    return under_test, launch
