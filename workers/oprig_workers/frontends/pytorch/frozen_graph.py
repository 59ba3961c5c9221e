"""Holds what a pass or the quantizer made of the user's model, and evaluates it."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule

from oprig_workers.frontends.pytorch.each import Each
from oprig_workers.frontends.pytorch.graphs import (
    DEQUANTIZE,
    QUANTIZE,
    Evaluate,
    FxGraph,
    FxNode,
    call,
    constant_name,
    freeze,
)
from oprig_workers.frontends.pytorch.group_calls import call_for_group
from oprig_workers.frontends.pytorch.model import JobModule
from oprig_workers.judging.op_kinds import keeps_values
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch


@dataclass(frozen=True)
class FrozenGraph:
    graph: FxGraph
    written: list[str | None]
    """Each of the model's writes goes to this input or constant. A pass may have dropped one."""

    @classmethod
    def of(cls, model: JobModule, module: GraphModule) -> "FrozenGraph":
        graph = freeze(module, list(model.plan.calls))
        return cls(graph, _find_written(model, graph))

    @cached_property
    def all_qparams(self) -> list[QuantParams | None]:
        """Says how each result is quantized: first those returned, and then those written."""
        return [_qparams_of(self.graph, names) for names in self._results]

    @cached_property
    def last_layers(self) -> list[frozenset[str]]:
        """Lists for each result the quantize nodes that reach it with no more arithmetic."""
        reaching = (_reaching(self.graph, names, (QUANTIZE, DEQUANTIZE)) for names in self._results)
        return [frozenset(n.name for n in nodes if n.op == QUANTIZE) for nodes in reaching]

    @property
    def _results(self) -> list[list[str]]:
        writers = _writers(self.graph)
        written = (writers.get(name or "", []) for name in self.written)
        return [*([name] for name in self.graph.outputs), *written]

    @cached_property
    def weights(self) -> frozenset[str]:
        """Lists the nodes that dequantize a constant, and whose result nothing can change."""
        graph, fixed = self.graph, self.graph.constants.keys() - set(self.written)
        exposed = {n for node in graph.nodes if node.mutates or _is_alias(node) for n in node.uses}
        return frozenset(
            node.name
            for node in graph.nodes
            if node.op.startswith("quantized_decomposed.dequantize")
            and fixed.issuperset(node.uses)
            and node.name not in exposed
        )

    @cached_property
    def coarsest_lsb(self) -> float:
        """Returns the largest scale of any activation or constant that has only one."""
        return max((n.args[1] for n in self.graph.nodes if n.op == DEQUANTIZE), default=0.0)


class GraphInstance:
    """Evaluates a frozen graph with its own state, which carries over from call to call."""

    def __init__(self, frozen: FrozenGraph, model: JobModule) -> None:
        self.graph, self._frozen, self._writes = frozen.graph, frozen, model.writes
        self._constants = {
            name: constant.tensor() for name, constant in frozen.graph.constants.items()
        }

    def fork(self) -> "GraphInstance":
        """Returns another instance in the same state."""
        other, state = copy(self), self._constants.keys() & set(self._frozen.written)
        other._constants = self._constants | {name: self._constants[name].clone() for name in state}
        return other

    def advance(self, inputs: Sequence[Array], how: Evaluate = call) -> list[Any]:
        """Returns the graph's results and then its writes, with each tensor as an array."""
        return list(map(_as_array, self.evaluate(list(map(to_torch, inputs)), how)))

    def evaluate(self, inputs: Sequence[Any], how: Evaluate) -> list[Any]:
        given = self._constants | dict(zip(self.graph.inputs, inputs, strict=True))
        with torch.no_grad():
            returned = self.graph.evaluate(given, how)
        written = zip(self._frozen.written, self._writes, strict=True)
        return [*returned, *(given[name] if name else write.before for name, write in written)]


@dataclass(frozen=True)
class NodeCalls:
    """Evaluates one frozen graph's nodes for a group of samples."""

    weights: frozenset[str] = frozenset()
    """These nodes are evaluated once, and their results kept."""
    count: int = 1
    _kept: dict[str, torch.Tensor] = field(default_factory=dict)

    def of(self, count: int) -> "NodeCalls":
        return replace(self, count=count)

    def __call__(self, node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if node.name not in self.weights:
            return call_for_group(self.count, node.function, args, kwargs)
        if node.name not in self._kept:
            self._kept[node.name] = call(node, args, kwargs)
        return self._kept[node.name]

    def arrays(self, result: Any) -> list[Any]:
        """Returns one of a graph's results for each sample."""
        return list(map(_as_array, Each.of(result, self.count).values))


def _as_array(result: Any) -> Any:
    return to_numpy(result) if isinstance(result, torch.Tensor) else result


def _find_written(model: JobModule, graph: FxGraph) -> list[str | None]:
    """Some passes rename buffers. Those are known by their values, and by the order of writes."""
    own = {at: constant_name(name) for at, name in model.state.items()}
    found = {at: name for at, name in own.items() if name in graph.constants}
    found |= dict(zip(model.fed, graph.inputs, strict=True))
    spare = [name for name in _writers(graph) if name in graph.constants.keys() - found.values()]
    # An op may write without saying so, but only to what was a buffer.
    spare += [name for name in graph.constants if "_tensor_constant" in name and name not in spare]
    for write in model.writes:
        alike = (name for name in spare if _is_copy(graph.constants[name].values, write.before))
        if write.at not in found and (name := next(alike, None)):
            found[write.at] = name
            spare.remove(name)
    return [found.get(write.at) for write in model.writes]


def _is_copy(array: Array, of: Array) -> bool:
    """Compares two arrays apart from their infinities, which the passes replace."""
    alike = (array.shape, array.dtype) == (of.shape, of.dtype)
    return alike and bool(((array == of) | ~np.isfinite(of)).all())


def _writers(graph: FxGraph) -> dict[str, list[str]]:
    """Lists the nodes that write to each input and constant, in the order of first writes."""
    writers: dict[str, list[str]] = {}
    for node in graph.nodes:
        if node.mutates:
            base = node.uses[0]
            while base in graph.by_name and _is_alias(graph.by_name[base]):
                base = graph.by_name[base].uses[0]
            if base not in graph.by_name:
                writers.setdefault(base, []).append(node.name)
    return writers


def _is_alias(node: FxNode) -> bool:
    schema = getattr(node.function, "_schema", None)
    return schema is not None and any(returned.alias_info for returned in schema.returns)


def _qparams_of(graph: FxGraph, names: Sequence[str]) -> QuantParams | None:
    """Returns the coarsest among the dequantized values that reach these nodes unchanged."""
    nodes = _reaching(graph, names)
    return max(
        (QuantParams(*node.args[1:5]) for node in nodes if node.op == DEQUANTIZE), default=None
    )


def _reaching(
    graph: FxGraph, names: Sequence[str], through: Sequence[str] = ()
) -> Iterator[FxNode]:
    """Walks back from these nodes, past ops that only move values or are among `through`."""
    seen, left = set(names), list(names)
    while left:
        if (node := graph.by_name.get(left.pop())) is None:
            continue
        yield node
        if node.op in through or keeps_values(node.kind):
            left += (name for name in node.uses if name not in seen)
            seen.update(node.uses)
