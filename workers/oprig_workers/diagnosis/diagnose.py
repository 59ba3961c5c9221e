"""Looks into a job once its findings are known. Nothing here can change its verdict."""

from oprig.job.schema import Job
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.execute import JudgedRun
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.search.fit_advice import advise_on_fit
from oprig_workers.search.tflite_advice import advise_on_tflite


def diagnose(job: Job, run: JudgedRun | None, context: JobContext, builder: ResultBuilder) -> None:
    """The imports are late, as a worker may have only one of TFLite and torch."""
    if any(finding.cause == "budget" for finding in builder.found.findings):
        with builder.stage("second_opinion"):
            builder.add(PartialResult(advice=advise_on_fit(job, builder.found, context)))
    if job.is_tflite:
        _diagnose_tflite(job, run, context, builder)
        return
    from oprig_workers.diagnosis.explain import explain
    from oprig_workers.diagnosis.known_faults import add_diagnosis
    from oprig_workers.search.advice import advise, wants_advice

    if wants_advice(job, builder.found):
        with builder.stage("second_opinion"):
            builder.add(advise(job, builder.found, context))
    if job.explain:
        with builder.stage("second_opinion"):
            builder.add(PartialResult(explanation=explain(job, builder.found, context)))
    add_diagnosis(job, context, builder)


def _diagnose_tflite(
    job: Job, run: JudgedRun | None, context: JobContext, builder: ResultBuilder
) -> None:
    from oprig_workers.diagnosis.tflite_ops import diagnose_tflite, explain_otherwise
    from oprig_workers.diagnosis.tflite_workarounds import find_workaround

    if run and (run.judge.worst.findings or job.layers):
        with builder.stage("second_opinion"):
            found, known = diagnose_tflite(job, run, context.on_try), builder.found
            if any(output.explained_by for output in known.outputs) and not found.blame:
                found += PartialResult(located=known.located)
            builder.add(found)
    result = builder.found.conclude(job, {})
    is_poor = (result.verdict, result.cause) == ("fail", "quantization")
    if job.diagnose and is_poor and result.calibrated_on:
        with builder.stage("second_opinion"):
            builder.add(PartialResult(advice=advise_on_tflite(job, builder.found, context)))
    if job.explain and not result.explanation:
        builder.add(PartialResult(explanation=explain_otherwise(result)))
    elif job.diagnose and result.verdict == "fail" and result.explanation:
        with builder.stage("second_opinion"):
            builder.add(find_workaround(job, builder.found, context))
