"""Does what a hunt asks of a worker, beside verdicts."""

from oprig.job.schema import Job
from oprig_workers.fuzzing.batch import draw_graphs
from oprig_workers.fuzzing.branches import recording
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.execute import execute
from oprig_workers.pipeline.result_builder import ResultBuilder


def do_for_hunt(job: Job, context: JobContext, builder: ResultBuilder) -> None:
    """Takes the place of `execute` for a job with `draw` or `measure_coverage`."""
    if job.draw:
        with builder.stage("reference"):
            builder.add(draw_graphs(job, context.folder.artifacts))
    else:
        with recording(context.folder.artifacts):
            execute(job.model_copy(update={"cache": False}), context, builder)
