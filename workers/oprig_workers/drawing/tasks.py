"""What a hunt asks of a worker, beside verdicts."""

from oprig.job.schema import Job
from oprig_workers.drawing.batch import draw_graphs
from oprig_workers.drawing.branches import recording
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.execute import execute
from oprig_workers.pipeline.journal import Journal


def do_for_hunt(job: Job, bench: Bench, journal: Journal) -> None:
    """As `execute`, for a job with `draw` or `measure_coverage`."""
    if job.draw:
        with journal.stage("reference"):
            journal.add(draw_graphs(job, bench.folder.artifacts))
    else:
        with recording(bench.folder.artifacts):
            execute(job.model_copy(update={"cache": False}), bench, journal)
