"""The error that quantizing each step adds to a model's outputs."""

from typing import Any

import numpy as np

from oprig.job.schema import Job
from oprig.protocol.result import LayerError
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import build_case
from oprig_workers.compiling.quantizing import quantize
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pytorch.forms import Instance
from oprig_workers.pytorch.graphs import Graph, Node, call
from oprig_workers.pytorch.model import ask_pytorch


def rank_layers(graph: Job, bench: Bench) -> list[LayerError]:
    """Quantize one step more at a time, with the scales of the whole model. The worst comes first.

    A step that only moves values adds nothing. If it forces a coarser scale on them, that shows
    in the step that makes them.
    """
    case = build_case(graph, bench.folder.blobs)
    model, original = ask_pytorch(graph.plan, case, bench.limits)
    form = quantize(graph, model, case, fold_weights=False)[1].quantized
    instance, owners, steps = Instance(form, model), _owners(form.graph), set[str]()

    def partly(node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        # A constant that was stored as integers has no float form to go back to.
        skipped = _is_boundary(node) and owners.get(node.name) not in steps
        return args[0] if skipped and args[0].is_floating_point() else call(node, args, kwargs)

    layers, before = [], original
    for name, step in graph.plan.calls.items():
        steps.add(name)
        after = instance.fork().advance(case.inputs, partly)
        error = max(map(_share, after, before, original))
        layers.append(LayerError(step=name, op=step.overload.op, error=float(f"{error:.4g}")))
        before = after
    return sorted(layers, key=lambda layer: -layer.error)


def _is_boundary(node: Node) -> bool:
    return node.op.startswith("quantized_decomposed")


def _owners(graph: Graph) -> dict[str, str]:
    """A result's rounding belongs to its step; an input's or a weight's to its first reader."""
    owners: dict[str, str] = {}
    for node in graph.nodes:
        if owner := owners.get(node.uses[0]) if _is_boundary(node) else node.step:
            owners[node.name] = owner
    readers: dict[str, str] = {}
    for node in reversed(graph.nodes):
        if owner := owners.get(node.name) or readers.get(node.name):
            owners[node.name] = owner
            readers |= dict.fromkeys(node.uses, owner)
    return owners


def _share(after: Array, before: Array, original: Array) -> float:
    if not after.shape == before.shape == original.shape:
        return 0.0
    one, other, whole = (
        np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        for array in (after, before, original)
    )
    return float(np.linalg.norm(one - other) / (np.linalg.norm(whole) or 1))
