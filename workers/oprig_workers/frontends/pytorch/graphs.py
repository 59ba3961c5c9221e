"""Holds a PyTorch graph as plain data, which the cache can keep, and evaluates it."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e import ObserverBase

from oprig.job.arguments import TorchName
from oprig_simulators import Unsupported
from oprig_workers.frontends.pytorch.model import STEP
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.torch_arrays import to_numpy, to_torch

QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
# Besides ops, a graph picks results, and asserts things of sizes that depend on values.
PYTHON_OPS = ("getitem", "add", "sub", "mul", "floordiv", "eq", "ne", "ge", "gt", "le", "lt")


@dataclass(frozen=True)
class Use:
    """Refers to the value of an input, a constant or an earlier node."""

    name: str


@dataclass(frozen=True)
class Constant:
    values: Array
    axes: list[int]
    """The axes are in memory order, on which a later view may count."""

    def tensor(self) -> torch.Tensor:
        values = to_torch(self.values)
        return torch.empty_permuted(values.shape, self.axes, dtype=values.dtype).copy_(values)


@dataclass(frozen=True)
class FxNode:
    name: str
    op: str
    """An example is `aten.add.Tensor`."""
    args: list[Any]
    kwargs: dict[str, Any]
    step: str | None = None
    """It came from the job's node of this name."""

    @cached_property
    def uses(self) -> list[str]:
        return [use.name for use in _uses_in([self.args, [*self.kwargs.values()]])]

    @property
    def kind(self) -> str:
        """Returns the bare op, such as `add`."""
        return self.op.split(".")[1]

    @property
    def function(self) -> Any:
        return _function(self.op)

    @property
    def mutates(self) -> bool:
        return bool(getattr(getattr(self.function, "_schema", None), "is_mutable", False))


Evaluate = Callable[[FxNode, list[Any], dict[str, Any]], Any]


def call(node: FxNode, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return node.function(*args, **kwargs)


@dataclass(frozen=True)
class FxGraph:
    inputs: list[str]
    constants: dict[str, Constant]
    nodes: list[FxNode]
    outputs: list[str]

    @cached_property
    def by_name(self) -> dict[str, FxNode]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def _last_readers(self) -> dict[str, str]:
        readers = {name: node.name for node in self.nodes for name in node.uses}
        return {name: reader for name, reader in readers.items() if name not in self.outputs}

    def evaluate(self, given: Mapping[str, Any], how: Evaluate = call) -> list[Any]:
        """`given` has the inputs and the constants."""
        values = dict(given)
        for node in self.nodes:
            kwargs = {name: _resolve(value, values) for name, value in node.kwargs.items()}
            values[node.name] = how(node, _resolve(node.args, values), kwargs)
            for name in node.uses:
                if self._last_readers.get(name) == node.name:
                    values.pop(name, None)
        return [values[name] for name in self.outputs]


def _resolve(value: Any, values: Mapping[str, Any]) -> Any:
    # As a closure that calls itself, it would keep each sample's tensors until a collection.
    if isinstance(value, list):
        return [_resolve(item, values) for item in value]
    if isinstance(value, TorchName):
        return getattr(torch, value.name)
    return values[value.name] if isinstance(value, Use) else value


def freeze(module: GraphModule, steps: Sequence[str]) -> FxGraph:
    """Copies the graph without the quantizer's observers. A constant takes its attribute's name."""
    names: dict[torch.fx.Node, str] = {}
    inputs, constants, calls = [], {}, []
    for node in module.graph.nodes:
        names[node] = node.name
        if node.op == "placeholder":
            inputs.append(node.name)
        elif node.op == "get_attr":
            tensor = operator.attrgetter(node.target)(module)
            names[node] = name = constant_name(node.target)
            constants[name] = Constant(to_numpy(tensor), list(tensor.dim_order()))
        elif node.op == "call_module" and _is_observer(module.get_submodule(node.target)):
            names[node] = names[node.args[0]]
        elif node.op != "output":
            calls.append(node)

    def plain(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return Use(names[value])
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return TorchName(str(value).removeprefix("torch."))
        return str(value) if isinstance(value, torch.device) else value

    nodes = [
        FxNode(n.name, _op_name(n), plain(n.args), {k: plain(v) for k, v in n.kwargs.items()}, step)
        for n, step in zip(calls, steps_of(calls, steps), strict=True)
    ]
    returned: Any = module.graph.output_node().args[0]
    return FxGraph(inputs, constants, nodes, [names[node] for node in returned])


def constant_name(attribute: str) -> str:
    return f"self.{attribute}"


def _is_observer(module: torch.nn.Module) -> bool:
    return isinstance(module, ObserverBase)


def _op_name(node: torch.fx.Node) -> str:
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target)
    name = getattr(node.target, "__name__", "")
    if name in PYTHON_OPS and node.target is getattr(operator, name):
        return f"operator.{name}"
    raise Unsupported(f"a reference that calls {node.target}")


@cache
def _function(op: str) -> Any:
    namespace, name, *overload = op.split(".")
    if namespace == "operator" and name in PYTHON_OPS:
        return getattr(operator, name)
    return reduce(getattr, [namespace, name, *overload], torch.ops)


def steps_of(nodes: Sequence[torch.fx.Node], steps: Sequence[str]) -> Iterator[str | None]:
    """Some decompositions lose the mark of the job's node, so their position decides."""
    marks = [node.meta.get("custom", {}).get(STEP) for node in nodes]
    present, places = set(marks), {step: place for place, step in enumerate(steps)}
    latest = -1
    for mark in marks:
        latest = places.get(mark, latest)
        following = steps[latest + 1] if latest + 1 < len(steps) else None
        yield mark or (following if following not in present else steps[max(latest, 0)])


def _uses_in(value: Any) -> Iterator[Use]:
    if isinstance(value, Use):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _uses_in(item)
