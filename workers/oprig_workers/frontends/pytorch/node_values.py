"""Saves every tensor of a job under its reference, as the artifact `values.npz`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig_workers.frontends.pytorch.model import Evaluation, build_and_run_eager
from oprig_workers.tensors.arrays import Array, savable
from oprig_workers.tensors.job_data import JobData, reference_to
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch


def save_values(job: Job, job_data: JobData, limits: Limits, folder: Path) -> None:
    # This refuses a job that is wrong, or too large to evaluate.
    build_and_run_eager(job.plan, job_data, limits)
    values = values_of(job, job_data)
    np.savez(folder / "values.npz", **{name: savable(array) for name, array in values.items()})


def values_of(job: Job, job_data: JobData) -> dict[str, Array]:
    """Inputs are `$0` or `$0[1]`, nodes `$name` or `$name[1]`, calibration samples `$0 2`."""
    operands = job_data.fed | job_data.constants
    values = {reference_to(at): array for at, array in operands.items() if at[0] == "inputs"}
    drawn = job.plan.calibration or (job.samples and job.quantization)
    for number, sample in enumerate(job_data.calibration if drawn else ()):
        given = zip(job_data.fed, sample, strict=True)
        values |= {f"{reference_to(at)} {number}": a for at, a in given if at[0] == "inputs"}
    evaluation = Evaluation({at: to_torch(array) for at, array in operands.items()})
    for name, call in job.plan.calls.items():
        values |= _tensors(f"${name}", evaluation.step(name, call))
    return values


def _tensors(reference: str, result: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(result, torch.Tensor):
        yield reference, to_numpy(result)
    elif isinstance(result, tuple | list):
        for index, item in enumerate(result):
            yield from _tensors(f"{reference}[{index}]", item)
