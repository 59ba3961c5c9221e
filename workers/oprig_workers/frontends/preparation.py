"""Loads a job's tensors, which is every front end's first stage."""

from oprig.job.schema import Job
from oprig_workers.frontends.interface import FrontEndContext, Stages
from oprig_workers.tensors import arrays
from oprig_workers.tensors.job_data import JobData, load_job_data


def prepare_inputs(job: Job, context: FrontEndContext, stage: Stages) -> JobData:
    with stage("prepare"):
        job_data = load_job_data(job, context.folder.blobs)
        arrays.save(context.folder.artifacts, "input", job_data.inputs)
    return job_data
