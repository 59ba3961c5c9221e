"""The artifact `values.npz`: every tensor of a job, under its reference."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig_workers.cases.arrays import Array, savable
from oprig_workers.cases.case import Case, reference_to
from oprig_workers.pytorch.model import Evaluation, ask_pytorch
from oprig_workers.pytorch.tensors import to_numpy, to_torch


def save_values(job: Job, case: Case, limits: Limits, folder: Path) -> None:
    # This refuses a job that is wrong, or too large to evaluate.
    ask_pytorch(job.plan, case, limits)
    values = values_of(job, case)
    np.savez(folder / "values.npz", **{name: savable(array) for name, array in values.items()})


def values_of(job: Job, case: Case) -> dict[str, Array]:
    """Inputs are `$0` or `$0[1]`, steps `$name` or `$name[1]`, calibration samples `$0 2`."""
    operands = case.fed | case.constants
    values = {reference_to(at): array for at, array in operands.items() if at[0] == "inputs"}
    drawn = job.plan.calibration or (job.samples and job.quantization)
    for number, sample in enumerate(case.calibration if drawn else ()):
        given = zip(case.fed, sample, strict=True)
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
