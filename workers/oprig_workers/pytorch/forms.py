"""The user's model, or what a pass or the quantizer made of it, called for all that it gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from oprig.errors import Location
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.op_kinds import keeps_values
from oprig_workers.pytorch.model import Model
from oprig_workers.pytorch.tensors import to_numpy, to_torch

DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"


@dataclass(frozen=True)
class Form:
    model: Model
    module: torch.nn.Module
    buffers: dict[Location, str]
    """The module's name for each constant that the model writes to. A pass may have dropped one."""

    @classmethod
    def of(cls, model: Model, module: torch.nn.Module | None = None) -> "Form":
        module = model if module is None else module
        return cls(model, module, _find_buffers(model, module))

    def call(
        self, inputs: Sequence[Array], through: Callable[..., Any] | None = None
    ) -> list[Array]:
        """What it returns and then what it writes. Its state is left as it was."""
        with self.keeping_state():
            return self.advance(inputs, through)

    def advance(
        self, inputs: Sequence[Array], through: Callable[..., Any] | None = None
    ) -> list[Array]:
        fed = list(map(to_torch, inputs))
        returned = [to_numpy(output) for output in (through or self.module)(*fed)]
        tensors = dict(zip(self.model.fed, fed, strict=True))
        tensors |= {at: self.module.get_buffer(name) for at, name in self.buffers.items()}
        return returned + [
            to_numpy(tensors[write.at]) if write.at in tensors else write.before
            for write in self.model.writes
        ]

    @contextmanager
    def keeping_state(self) -> Iterator[None]:
        # Not in submodules, which are the quantizer's observers.
        buffers = list(self.module.buffers(recurse=False)) if self.model.state else []
        before = [buffer.clone() for buffer in buffers]
        with torch.no_grad():
            try:
                yield
            finally:
                for buffer, values in zip(buffers, before, strict=True):
                    buffer.copy_(values)

    def grids(self) -> list[Grid | None]:
        """For a quantized module, the values that each result of `call` can take."""
        assert isinstance(self.module, GraphModule)
        graph, writers = self.module.graph, _writers(self.module)
        names = (node.target for node in graph.find_nodes(op="placeholder"))
        targets = dict(zip(self.model.fed, names, strict=True)) | self.buffers
        returned: Any = graph.output_node().args[0]
        written = (writers.get(targets.get(write.at), []) for write in self.model.writes)
        return [_grid_of(nodes) for nodes in (*([node] for node in returned), *written)]

    def coarsest_step(self) -> float:
        assert isinstance(self.module, GraphModule)
        nodes = (node for node in self.module.graph.nodes if str(node.target) == DEQUANTIZE)
        return max((node.args[1] for node in nodes), default=0.0)


def _find_buffers(model: Model, module: torch.nn.Module) -> dict[Location, str]:
    """Some passes rename buffers. Those are known by their values, and by the order of writes."""
    own = dict(module.named_buffers(recurse=False, remove_duplicate=False))
    found = {at: name for at, name in model.state.items() if name in own}
    if not isinstance(module, GraphModule) or len(found) == len(model.state):
        return found
    spare = [name for name in {**_writers(module), **own} if name in own.keys() - found.values()]
    for write in model.writes:
        if write.at in model.state and write.at not in found:
            before = to_torch(write.before)
            if name := next((name for name in spare if _is_copy(own[name], before)), None):
                found[write.at] = name
                spare.remove(name)
    return found


def _is_copy(tensor: torch.Tensor, of: torch.Tensor) -> bool:
    """Apart from infinities, which the passes replace."""
    alike = (tensor.shape, tensor.dtype) == (of.shape, of.dtype)
    return alike and bool(((tensor == of) | ~of.isfinite()).all())


def _writers(module: GraphModule) -> dict[Any, list[Node]]:
    """The nodes that write to each input and attribute, in the order of the first writes."""
    writers: dict[Any, list[Node]] = {}
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable and isinstance(base := node.args[0], Node):
            while _is_alias(base):
                base = base.all_input_nodes[0]
            if base.op in ("placeholder", "get_attr"):
                writers.setdefault(base.target, []).append(node)
    return writers


def _is_alias(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and any(returned.alias_info for returned in schema.returns)


def _grid_of(nodes: Sequence[Node]) -> Grid | None:
    """The coarsest among the dequantized values that reach these nodes unchanged."""
    grids, seen, left = [], set(nodes), list(nodes)
    while left:
        node = left.pop()
        arguments: Any = node.args
        if str(node.target) == DEQUANTIZE:
            grids.append(Grid(*arguments[1:5]))
        elif keeps_values(str(node.target).removeprefix("aten.")):
            left += (source for source in node.all_input_nodes if source not in seen)
            seen.update(node.all_input_nodes)
    return max(grids, default=None)
