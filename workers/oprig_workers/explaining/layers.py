"""The error that quantizing each step adds to a model's outputs."""

from typing import Any

import numpy as np
import torch
from torch.fx.traceback import preserve_node_meta

from oprig.job.schema import Job
from oprig.protocol.result import LayerError
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import build_case
from oprig_workers.compiling.quantizing import quantize
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pytorch.model import STEP, ask_pytorch


class _PartlyQuantized(torch.fx.Interpreter):
    """Lets values through the quantize and dequantize nodes of all but some steps."""

    def __init__(
        self, module: torch.fx.GraphModule, owners: dict[torch.fx.Node, str], steps: set[str]
    ) -> None:
        super().__init__(module)
        self._owners, self._steps = owners, steps

    def run_node(self, node: torch.fx.Node) -> Any:
        if _is_boundary(node) and self._owners.get(node) not in self._steps:
            value = self.env[node.all_input_nodes[0]]
            # A constant that was stored as integers has no float form to go back to.
            if value.is_floating_point():
                return value
        return super().run_node(node)


def rank_layers(graph: Job, bench: Bench) -> list[LayerError]:
    """Quantize one step more at a time, with the scales of the whole model. The worst comes first.

    A step that only moves values adds nothing. If it forces a coarser scale on them, that shows
    in the step that makes them.
    """
    case = build_case(graph, bench.folder.blobs)
    model, original = ask_pytorch(graph.plan, case, bench.limits)
    model.marks_steps = True
    with preserve_node_meta():
        form = quantize(graph, model, case, fold_weights=False).form
    module = form.module
    assert isinstance(module, torch.fx.GraphModule)
    owners = _owners(module)
    layers, before, steps = [], original, set()
    for name, call in graph.plan.calls.items():
        steps.add(name)
        after = form.call(case.inputs, _PartlyQuantized(module, owners, steps).run)
        error = max(map(_share, after, before, original))
        layers.append(LayerError(step=name, op=call.overload.op, error=float(f"{error:.4g}")))
        before = after
    return sorted(layers, key=lambda layer: -layer.error)


def _is_boundary(node: torch.fx.Node) -> bool:
    return getattr(node.target, "namespace", None) == "quantized_decomposed"


def _owners(module: torch.fx.GraphModule) -> dict[torch.fx.Node, str]:
    """A result's rounding belongs to its step; an input's or a weight's to its first reader."""
    nodes = list(module.graph.nodes)
    owners: dict[torch.fx.Node, str] = {}
    for node in nodes:
        if _is_boundary(node):
            owner = owners.get(node.all_input_nodes[0])
        else:
            owner = node.meta.get("custom", {}).get(STEP) if node.op == "call_function" else None
        owners |= {node: owner} if owner else {}
    for node in reversed(nodes):
        if node not in owners and (users := [user for user in node.users if user in owners]):
            owners[node] = owners[min(users)]
    return owners


def _share(after: Array, before: Array, original: Array) -> float:
    if not after.shape == before.shape == original.shape:
        return 0.0
    one, other, whole = (
        np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        for array in (after, before, original)
    )
    return float(np.linalg.norm(one - other) / (np.linalg.norm(whole) or 1))
