"""Quantizes a model after training, with Arm's quantizer for the target."""

from typing import Any

import numpy as np
import torch
from executorch.backends.arm.quantizer.arm_quantizer import (
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from oprig.job.quantize import Quantize
from oprig.job.recipe import EPSILON
from oprig.job.schema import Job
from oprig.job.schemes import Scheme
from oprig_workers.frontends.pytorch.frozen_graph import FrozenGraph
from oprig_workers.frontends.pytorch.model import STEP, JobModule, export
from oprig_workers.frontends.pytorch.oracle import QuantizedModel
from oprig_workers.frontends.pytorch.state_scales import share_state_scales
from oprig_workers.targets.executorch import quantizer_for
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop
from oprig_workers.tensors.job_data import JobData
from oprig_workers.tensors.torch_arrays import magnitudes, to_numpy, to_torch


def quantize(
    job: Job, model: JobModule, job_data: JobData, *, fold_weights: bool = True
) -> tuple[torch.nn.Module, QuantizedModel]:
    # With guards in the graph, the Arm passes fail on masked_fill and avg_pool2d.
    exported = export(model, job_data.inputs).module(check_guards=False)
    _group_by_scheme(exported, job)
    prepared = prepare_pt2e(exported, _quantizer(job))
    rewritten = FrozenGraph.of(model, prepared)
    share_state_scales(prepared, job_data.feedback)
    input_abs_max, abs_max = _calibrate(prepared, job_data, has_state=bool(model.state))
    converted = convert_pt2e(prepared, fold_quantize=fold_weights)
    return converted, QuantizedModel(
        FrozenGraph.of(model, converted), rewritten, abs_max, input_abs_max
    )


def as_quantized(model: JobModule, job_data: JobData) -> tuple[torch.nn.Module, QuantizedModel]:
    """Takes a model that the user has already quantized."""
    module = export(model, job_data.inputs).module(check_guards=False)
    return module, QuantizedModel(FrozenGraph.of(model, module))


def _group_by_scheme(module: torch.fx.GraphModule, job: Job) -> None:
    """Puts nodes in a module that is named for their scheme. Arm's decompositions keep that."""
    schemes = job.node_schemes
    for node in module.graph.nodes:
        step = node.meta.get("custom", {}).get(STEP)
        if node.op == "call_function" and step in schemes:
            node.meta["nn_module_stack"] = {"layer": (str(schemes[step]), "torch.nn.Module")}


def _calibrate(
    prepared: torch.nn.Module, job_data: JobData, *, has_state: bool
) -> tuple[list[float], list[Array]]:
    """Returns the largest magnitude of each input, and of each element of each result."""
    # Not in submodules, which are the observers.
    state = list(prepared.buffers(recurse=False)) if has_state else []
    before, abs_max = [buffer.clone() for buffer in state], list[Array]()
    input_abs_max = [0.0] * len(job_data.fed)

    def run(inputs: list[Array]) -> list[Array]:
        return list(map(to_numpy, prepared(*map(to_torch, inputs))))

    with torch.no_grad():
        # State carries from one sample to the next, as in a user's own loop, and is then put back.
        for inputs, results in FeedbackLoop(job_data.feedback).follow(job_data.calibration, run):
            seen = list(map(magnitudes, results))
            abs_max = list(map(_wider, seen, abs_max or seen))
            peaks = (float(magnitudes(one).max(initial=0)) for one in inputs)
            input_abs_max = list(map(max, peaks, input_abs_max))
        for buffer, values in zip(state, before, strict=True):
            buffer.copy_(values)
    return input_abs_max, abs_max


def _wider(one: Array, other: Array) -> Array:
    return np.asarray(np.fmax(one, other)) if one.shape == other.shape else other


def _quantizer(job: Job) -> Any:
    settings = job.quantization
    assert settings is not None
    config = _config(settings.scheme, settings)
    quantizer = quantizer_for(job)
    quantizer.set_global(config)
    for scheme in dict.fromkeys(settings.layers.values()):
        quantizer.set_module_name(str(scheme), _config(scheme, settings) if scheme else None)
    if settings.symmetric_io:
        # This is all that upstream's `symmetric_io_quantization` does.
        quantizer.set_io(config)
    elif settings.layers:
        # Or the global scheme would round the inputs and outputs too, whichever layer has them.
        quantizer.set_io(None)
    return quantizer


def _config(scheme: Scheme, settings: Quantize) -> Any:
    epsilon = settings.epsilon or EPSILON[scheme]
    if scheme == "16a8w":
        return get_symmetric_a16w8_quantization_config(settings.per_channel, epsilon=epsilon)
    return get_symmetric_quantization_config(settings.per_channel, eps=epsilon)
