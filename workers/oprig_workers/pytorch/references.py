"""What a job's outputs should be, from its model in floats and quantized."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils._pytree import tree_leaves

from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case, reference_to
from oprig_workers.judging.links import AS_GOOD_AS_INFINITE
from oprig_workers.judging.reference import Quantized, Reference
from oprig_workers.pytorch.forms import Form
from oprig_workers.pytorch.model import Model, Write
from oprig_workers.pytorch.parts import find_parts


@dataclass(frozen=True)
class Calibrated:
    form: Form
    """The quantized model."""
    rewritten: list[Array]
    """What the float model gives, after the passes that the quantizer begins with."""
    reach: list[Array]
    """The largest magnitude of each element, also on the samples that are like the inputs."""


def in_floats(model: Model, originals: Sequence[Array]) -> list[Reference]:
    return [
        Reference(original, writes=reference_to(write.at) if write else None)
        for original, write in zip(originals, _writes(model, originals), strict=True)
    ]


def quantized(calibrated: Calibrated, case: Case, originals: Sequence[Array]) -> list[Reference]:
    form, model = calibrated.form, calibrated.form.model
    step, infinite = form.coarsest_step(), _holds_infinity(model, case)
    outputs, grids, parts = form.call(case.inputs), form.grids(), find_parts(model, case)
    plain, references = in_floats(model, originals), []
    for index, write in enumerate(_writes(model, originals)):
        rewritten, values, grid = calibrated.rewritten[index], outputs[index], grids[index]
        unwritten = write and not grid and values.tobytes() == write.before.tobytes()
        waived = bool(unwritten and write and write.returned and write.at in case.fed)
        if unwritten or values.dtype != rewritten.dtype:
            # This is no poor fit: adding the quantizing steps has changed what the model does.
            rewritten = values
        joined = parts[index] if parts else None
        output = Quantized(rewritten, values, calibrated.reach[index], step, infinite, joined)
        references.append(replace(plain[index], quantized=output, grid=grid, waived=waived))
    return references


def _writes(model: Model, outputs: Sequence[Array]) -> list[Write | None]:
    return [*[None] * (len(outputs) - len(model.writes)), *model.writes]


def _holds_infinity(model: Model, case: Case) -> bool:
    given: Any = tree_leaves([[*call.arguments.values()] for call in model.plan.calls.values()])
    scalars = [np.array(value) for value in given if isinstance(value, float)]
    floats = (a for a in (*scalars, *case.constants.values()) if a.dtype.kind in "fV" and a.size)
    return any(
        math.fabs(extreme.reduce(array, None)) >= AS_GOOD_AS_INFINITE
        for array in floats
        for extreme in (np.fmax, np.fmin)
    )
