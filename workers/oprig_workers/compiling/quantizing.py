"""Post-training quantization, with Arm's quantizer for the target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from executorch.backends.arm.quantizer.arm_quantizer import (
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.pytorch.forms import Form
from oprig_workers.pytorch.model import Model, export
from oprig_workers.pytorch.oracle import Calibrated
from oprig_workers.pytorch.tensors import magnitudes, to_numpy, to_torch


def quantize(
    job: Job, model: Model, case: Case, *, fold_weights: bool = True
) -> tuple[torch.nn.Module, Calibrated]:
    # With guards in the graph, the Arm passes fail on masked_fill and avg_pool2d.
    exported = export(model, case.inputs).module(check_guards=False)
    prepared = prepare_pt2e(exported, _quantizer(job))
    rewritten = Form.of(model, prepared)
    reach = _calibrate(prepared, case.calibration, has_state=bool(model.state))
    converted = convert_pt2e(prepared, fold_quantize=fold_weights)
    by_input = zip(*case.calibration, strict=True)
    peaks = [
        max(float(magnitudes(array).max(initial=0)) for array in arrays) for arrays in by_input
    ]
    return converted, Calibrated(Form.of(model, converted), rewritten, reach, peaks)


def _calibrate(
    prepared: torch.nn.Module, samples: Sequence[Sequence[Array]], *, has_state: bool
) -> list[Array]:
    """Gives the largest magnitude of each element of each result."""
    # Not in submodules, which are the observers.
    state = list(prepared.buffers(recurse=False)) if has_state else []
    before, reach = [buffer.clone() for buffer in state], list[Array]()
    with torch.no_grad():
        # State carries from one sample to the next, as in a user's own loop, and is then put back.
        for sample in samples:
            seen = [magnitudes(to_numpy(result)) for result in prepared(*map(to_torch, sample))]
            reach = list(map(_wider, seen, reach or seen))
        for buffer, values in zip(state, before, strict=True):
            buffer.copy_(values)
    return reach


def _wider(one: Array, other: Array) -> Array:
    return np.asarray(np.fmax(one, other)) if one.shape == other.shape else other


def _quantizer(job: Job) -> Any:
    recipe, backend = Recipe.of(job).quantizer, BACKENDS[job.canonical_target.family]
    assert recipe is not None
    if recipe.scheme == "16a8w":
        config = get_symmetric_a16w8_quantization_config(recipe.per_channel, epsilon=recipe.epsilon)
    else:
        config = get_symmetric_quantization_config(recipe.per_channel, eps=recipe.epsilon)
    quantizer = backend.quantizer(backend.spec(job))
    quantizer.set_global(config)
    if recipe.symmetric_io:
        # This is all that upstream's `symmetric_io_quantization` does.
        quantizer.set_io(config)
    return quantizer
