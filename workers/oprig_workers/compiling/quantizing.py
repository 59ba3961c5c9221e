"""Post-training quantization, with Arm's quantizer for the target."""

from typing import Any

import numpy as np
import torch
from executorch.backends.arm.quantizer.arm_quantizer import (
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from torchao.quantization.pt2e import ObserverBase
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.pytorch.forms import Form
from oprig_workers.pytorch.model import Model, export
from oprig_workers.pytorch.references import Calibrated

DWARFED = 100


class _Unobserved(torch.fx.Interpreter):
    """Calibration must see its own samples alone."""

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(self.fetch_attr(target), ObserverBase):
            return args[0]
        return super().call_module(target, args, kwargs)


def quantize(job: Job, model: Model, case: Case, *, fold_weights: bool = True) -> Calibrated:
    quantizer = _quantizer(job)
    # With guards in the graph, the Arm passes fail on masked_fill and avg_pool2d.
    prepared = prepare_pt2e(export(model, case.inputs).module(check_guards=False), quantizer)
    form = Form.of(model, prepared)
    rewritten = form.call(case.inputs, _Unobserved(prepared).run)
    reach = list(map(_magnitudes, rewritten))
    # State carries from one sample to the next, as in a user's own loop.
    with form.keeping_state():
        for sample in case.calibration:
            outputs = form.advance(sample)
            if not any(map(_dwarfs, sample, case.inputs)):
                reach = list(map(_widened, reach, outputs))
    converted = convert_pt2e(prepared, fold_quantize=fold_weights)
    return Calibrated(Form.of(model, converted), rewritten, reach)


def _magnitudes(array: Array) -> Array:
    """A complex number has two, as the judge sees it."""
    return array if array.dtype.kind == "c" else np.asarray(np.abs(array.astype(np.float32)))


def _widened(reach: Array, output: Array) -> Array:
    fits = reach.shape == output.shape and reach.dtype.kind != "c"
    return np.asarray(np.fmax(reach, _magnitudes(output))) if fits else reach


def _dwarfs(sample: Array, own: Array) -> bool:
    """Whether calibrating on the sample leaves next to nothing of the input."""
    theirs, mine = (abs(_magnitudes(array)).max(initial=0) for array in (sample, own))
    return bool(0 < mine < theirs / DWARFED)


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
