"""Changes a failing job's fields for the sake of a diagnosis."""

from typing import Any

from oprig.errors import NotFailing
from oprig.job.schema import Job

# A diagnosis takes a failure as it comes, and belongs to no build.
DROPPED = (
    *("xfail", "labels", "explain", "diagnose", "keep_values"),
    *("measure_noise", "measure_coverage", "cross_check"),
)
EXPLAINS = "explains"
EXPLAINABLE = ("mismatch", "quantization", "compile", "run")


def plain_fields(job: Job, *, or_tflite: bool = False) -> dict[str, Any]:
    if (job.program and not (or_tflite and job.is_tflite)) or job.out:
        what = "a compiled program" if job.program else "a direct call of one kernel"
        raise NotFailing(f"this needs an op or a graph that oprig compiles, and the job is {what}")
    return {name: value for name, value in job.to_json().items() if name not in DROPPED}


def explaining(job: Job, job_id: str | None) -> dict[str, Any]:
    """Returns the job that explains this one. The dashboard finds it by its label."""
    labels = {EXPLAINS: job_id} if job_id else {}
    return plain_fields(job, or_tflite=True) | {"explain": True, "labels": labels}
