"""Loads a job's tensors, which is every front end's first stage."""

from collections.abc import Sequence

import numpy as np

from oprig.job.metrics import Shape
from oprig.job.samples import feedback_misfit
from oprig.job.schema import Job
from oprig_workers.frontends.interface import FrontEndContext, Stages
from oprig_workers.messages.stop import Stop
from oprig_workers.tensors import arrays
from oprig_workers.tensors.job_data import JobData, load_job_data


def prepare_inputs(job: Job, context: FrontEndContext, stage: Stages) -> JobData:
    with stage("prepare"):
        job_data = load_job_data(job, context.folder.blobs)
        if job.samples and (job.is_quantized or job.program):
            _refuse_nan(job_data)
        arrays.save(context.folder.artifacts, "input", job_data.inputs)
    return job_data


def check_feedback(job_data: JobData, returned: Sequence[Shape]) -> None:
    shapes = [array.shape for array in job_data.inputs]
    if misfit := feedback_misfit(job_data.feedback, shapes, returned):
        raise Stop("invalid_job", f"samples.feedback: {misfit}")


def _refuse_nan(job_data: JobData) -> None:
    """No integer stands for a NaN, and in calibration one would spoil every range."""
    if not any(array.dtype.kind in "fV" for array in job_data.inputs):
        return
    for number, sample in enumerate(job_data.samples):
        for index, array in enumerate(sample):
            if array.dtype.kind in "fV" and np.isnan(array).any():
                raise Stop("invalid_job", f"sample {number} holds a NaN, in input {index}")
