"""Measures the error that quantizing each node adds to a model's outputs."""

from typing import Any

import numpy as np

from oprig.job.schema import Job
from oprig.protocol.result import LayerError
from oprig_workers.frontends.pytorch.frozen_graph import GraphInstance
from oprig_workers.frontends.pytorch.graphs import FxGraph, FxNode, call
from oprig_workers.frontends.pytorch.model import build_and_run_eager
from oprig_workers.frontends.pytorch.quantizing import quantize
from oprig_workers.pipeline.context import JobContext
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import load_job_data


def rank_layers(graph: Job, context: JobContext) -> list[LayerError]:
    """Quantizes one more node at a time, with the whole model's scales. The worst comes first.

    A node that only moves values adds nothing. If it forces a coarser scale on them, that shows
    in the node that makes them.
    """
    job_data = load_job_data(graph, context.folder.blobs)
    model, original = build_and_run_eager(graph.plan, job_data, context.limits)
    frozen = quantize(graph, model, job_data, fold_weights=False)[1].quantized
    instance, owners, steps = GraphInstance(frozen, model), _owners(frozen.graph), set[str]()

    def partly(node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        # A constant that was stored as integers has no float form to go back to.
        skipped = _is_boundary(node) and owners.get(node.name) not in steps
        return args[0] if skipped and args[0].is_floating_point() else call(node, args, kwargs)

    layers, before = [], original
    for name, step in graph.plan.calls.items():
        steps.add(name)
        after = instance.fork().advance(job_data.inputs, partly)
        error = max(map(_share, after, before, original))
        layers.append(LayerError(step=name, op=step.overload.op, error=float(f"{error:.4g}")))
        before = after
    return sorted(layers, key=lambda layer: -layer.error)


def _is_boundary(node: FxNode) -> bool:
    return node.op.startswith("quantized_decomposed")


def _owners(graph: FxGraph) -> dict[str, str]:
    """A result's rounding belongs to its node; an input's or a weight's to its first reader."""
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
