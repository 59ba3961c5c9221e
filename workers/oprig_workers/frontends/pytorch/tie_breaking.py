"""Quantizing may tip a close comparison or choice of an index either way. This undoes that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from oprig_workers.frontends.pytorch.graphs import DEQUANTIZE, FxGraph, FxNode, call
from oprig_workers.judging.op_kinds import computes

COMPARISONS = ("eq", "ne", "ge", "gt", "le", "lt")
CHOICES = ("argmax", "argmin", "argsort", "max", "min", "sort", "topk")
# A decision is close within two LSBs, one for each side, or within this share of its values'
# spread, which is what the default `frobenius` allows those values to be off by.
CLOSE_LSBS, CLOSE_SHARE = 2, 0.15

Decided = tuple[list[Any], Any]
"""This holds a decision's arguments in the float model, and its result."""


def is_decision(node: FxNode) -> bool:
    return node.op.startswith("aten.") and node.kind in (*COMPARISONS, *CHOICES)


def gives_index(graph: FxGraph, name: str) -> bool:
    node = graph.by_name.get(name)
    while node and node.uses and (node.kind in ("to", "getitem") or not computes(node.kind)):
        node = graph.by_name.get(node.uses[0])
    return node is not None and node.kind in CHOICES


@dataclass(frozen=True)
class TieBreaker:
    """Evaluates the quantized model, with each close decision made as the float model makes it."""

    graph: FxGraph
    in_floats: Mapping[str, Decided]

    def __call__(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = call(node, args, kwargs)
        if node.name not in self.in_floats:
            return result
        (values, *rest), theirs = self.in_floats[node.name]
        if not (values.is_floating_point() and values.numel()):
            return result
        sources = (self.graph.by_name.get(name) for name in node.uses)
        lsb = max((n.args[1] for n in sources if n and n.op == DEQUANTIZE), default=0.0)
        spread = float(values.nan_to_num(0, 0, 0).std(correction=0))
        close = max(CLOSE_LSBS * lsb, CLOSE_SHARE * spread)
        if node.kind in COMPARISONS:
            # The other side may be a bool, which PyTorch does not subtract.
            return torch.where((values - 1.0 * rest[0]).abs() <= close, theirs, result)
        if isinstance(result, tuple):
            return result[0], _settled(node, values, result[1], theirs[1], close)
        return (
            result if result.is_floating_point() else _settled(node, values, result, theirs, close)
        )


def _settled(node: FxNode, values: Any, mine: Any, theirs: Any, close: float) -> Any:
    names = [argument.name for argument in node.function._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    dim = given.get("dim", None if node.kind in ("argmax", "argmin") else -1)
    if dim is None or not values.ndim:
        values, dim = values.reshape(-1), 0
    shape = list(values.shape)
    shape[dim] = -1
    first, second = (values.gather(dim, index.long().reshape(shape)) for index in (mine, theirs))
    return torch.where(((first - second).abs() <= close).reshape(mine.shape), theirs, mine)
