"""Post-training quantization, with Arm's quantizer for the target."""

from collections.abc import Sequence
from typing import Any

import torch
from executorch.backends.arm.quantizer.arm_quantizer import (
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from oprig.job import Quantize
from oprig_workers.arrays import Array, to_torch
from oprig_workers.compiling.backends import Backend
from oprig_workers.judging.grid import Grid
from oprig_workers.model import Model


def export(module: torch.nn.Module, inputs: Sequence[Array]) -> torch.export.ExportedProgram:
    return torch.export.export(module, tuple(map(to_torch, inputs)), strict=False)


def quantize(
    model: Model,
    inputs: Sequence[Array],
    samples: Sequence[Sequence[Array]],
    quantizer: Any,
    *,
    fold_weights: bool = True,
) -> torch.fx.GraphModule:
    # With guards in the graph, the Arm passes fail on masked_fill and avg_pool2d.
    prepared = prepare_pt2e(export(model, inputs).module(check_guards=False), quantizer)
    # State carries from one sample to the next, as in a user's own loop.
    with model.keeping_state(prepared):
        for sample in samples:
            prepared(*map(to_torch, sample))
    converted: torch.fx.GraphModule = convert_pt2e(prepared, fold_quantize=fold_weights)
    return converted


def make_quantizer(settings: Quantize, backend: Backend, spec: Any) -> Any:
    if settings.scheme == "16a8w":
        config = get_symmetric_a16w8_quantization_config(
            is_per_channel=settings.per_channel, epsilon=settings.epsilon or backend.epsilon_16a8w
        )
    else:
        epsilon = {"eps": settings.epsilon} if settings.epsilon else {}
        config = get_symmetric_quantization_config(is_per_channel=settings.per_channel, **epsilon)
    quantizer = backend.quantizer(spec)
    quantizer.set_global(config)
    if settings.symmetric_io:
        # This is all that upstream's `symmetric_io_quantization` does.
        quantizer.set_io(config)
    return quantizer


def output_grids(quantized: torch.fx.GraphModule) -> list[Grid | None]:
    """The values that each output can take, where it comes straight from a dequantize."""
    dequantize = torch.ops.quantized_decomposed.dequantize_per_tensor.default
    outputs: Any = quantized.graph.output_node().args[0]
    return [Grid(*node.args[1:5]) if node.target is dequantize else None for node in outputs]
