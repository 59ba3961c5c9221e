"""Quantizes a model after training, with Arm's quantizer for the target."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from executorch.backends.arm.quantizer.arm_quantizer import (
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from oprig import ptq
from oprig.job.quantize import Quantize
from oprig.job.recipe import EPSILON
from oprig.job.schema import Job
from oprig.job.schemes import Scheme
from oprig_workers.frontends.pytorch.frozen_graph import FrozenGraph
from oprig_workers.frontends.pytorch.model import STEP, JobModule, evaluate, export
from oprig_workers.frontends.pytorch.oracle import QuantizedModel
from oprig_workers.frontends.pytorch.state_scales import share_state_scales
from oprig_workers.messages.stop import Stop
from oprig_workers.targets.executorch import quantizer_for
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop
from oprig_workers.tensors.job_data import JobData
from oprig_workers.tensors.torch_arrays import magnitudes, to_numpy, to_torch

SIDE_BY_SIDE = "`equalize`, `correct_bias` and `screen` run the model on many samples at once"


class Calibrated(NamedTuple):
    prepared: torch.fx.GraphModule
    """Its observers have seen the calibration data."""
    rewritten: FrozenGraph
    input_abs_max: list[float]
    abs_max: list[Array]


def quantize(
    job: Job, model: JobModule, job_data: JobData, *, fold_weights: bool = True
) -> tuple[torch.nn.Module, QuantizedModel]:
    prepared, rewritten, input_abs_max, abs_max = calibrate(job, model, job_data)
    converted = convert_pt2e(prepared, fold_quantize=fold_weights)
    return converted, QuantizedModel(
        FrozenGraph.of(model, converted), rewritten, abs_max, input_abs_max
    )


def calibrate(job: Job, model: JobModule, job_data: JobData) -> Calibrated:
    settings = job.quantization
    assert settings is not None
    # With guards in the graph, the Arm passes fail on masked_fill and avg_pool2d.
    exported = export(model, job_data.inputs).module(check_guards=False)
    _group_by_scheme(exported, job)
    if settings.correct_bias:
        ptq.add_biases(exported)
    prepared = prepare_pt2e(exported, _quantizer(job))
    samples = []
    if settings.equalize or settings.correct_bias:
        samples = side_by_side(model, job_data, job_data.calibration)[1]
    if settings.equalize:
        with simulating():
            ptq.equalize(prepared, samples)
    rewritten = FrozenGraph.of(model, prepared)
    share_state_scales(prepared, job_data.feedback)
    if settings.clip:
        ptq.clip(prepared)
    seen = _observe(prepared, job_data, has_state=bool(model.state))
    if settings.correct_bias:
        with simulating():
            ptq.correct_biases(prepared, samples)
    return Calibrated(prepared, rewritten, *seen)


def side_by_side(
    model: JobModule, job_data: JobData, samples: Sequence[list[Array]]
) -> tuple[range, list[list[torch.Tensor]]]:
    """Returns the numbers and the inputs of as many samples as can be run at once."""
    if model.state:
        raise Stop("invalid_job", f"{SIDE_BY_SIDE}, and it has state; pass that in and out")
    chosen = ptq.spread(len(samples), sum(array.size for array in job_data.inputs))
    if not job_data.feedback:
        return chosen, [list(map(to_torch, samples[number])) for number in chosen]
    steps = FeedbackLoop(job_data.feedback).follow(
        samples, lambda inputs: evaluate(model, job_data.with_inputs(inputs, {}))
    )
    return chosen, [
        list(map(to_torch, inputs)) for inputs, _ in islice(steps, 0, None, chosen.step)
    ]


@contextmanager
def simulating() -> Iterator[None]:
    """What `torch.vmap` cannot run is no fault of the compiler."""
    try:
        yield
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise Stop("invalid_job", f"{SIDE_BY_SIDE}, and torch.vmap cannot: {reason}") from error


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


def _observe(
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
        config = get_symmetric_a16w8_quantization_config(settings.per_channel, epsilon=epsilon)
    else:
        config = get_symmetric_quantization_config(settings.per_channel, eps=epsilon)
    is_stock = settings.observer == "histogram"
    return config if is_stock else ptq.with_observer(config, settings.observer, epsilon)
