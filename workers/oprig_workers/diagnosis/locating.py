"""Names the layer of a job that has stopped, or that has left an op on the CPU."""

from oprig.job.schema import Job
from oprig.protocol.result import Explanation, Result
from oprig_workers.judging.expectations import why_on_cpu
from oprig_workers.judging.op_kinds import computes
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.result_builder import ResultBuilder


def locate(job: Job, stop: Stop, builder: ResultBuilder) -> None:
    """The imports are late, as a worker may have only one of TFLite and torch."""
    finding, stage = stop.finding, builder.progress.stage
    # Finding the operator that Vela refuses takes a few more calls of Vela.
    is_wanted = finding.cause == "run" or (finding.cause == "compile" and _looks_closer(job))
    if not is_wanted or finding.kind or job.out or job.is_unlisted or job.draw:
        return
    with builder.stage("second_opinion"):
        if job.is_tflite:
            from oprig_workers.diagnosis.tflite_places import locate_in_tflite

            found = locate_in_tflite(stop)
        elif job.program:
            found = None
        else:
            from oprig_workers.diagnosis.graph_places import locate_in_graph

            found = locate_in_graph(job, stop, stage)
        if found:
            builder.add(found)


def _looks_closer(job: Job) -> bool:
    return job.explain or (job.diagnose and not job.xfail)


def explain_host_op(result: Result) -> Explanation | None:
    host_ops = result.delegation.host_ops if result.delegation else []
    named = sorted((one for one in host_ops if one.step), key=lambda one: not computes(one.op))
    if result.cause != "delegation" or not named:
        return None
    first = named[0]
    summary = f"{first.op} stays on the CPU: {why_on_cpu(first)}."
    return Explanation(summary=summary, step=first.step, op=first.op.partition(".")[0])
