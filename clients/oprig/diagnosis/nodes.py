"""Holds a job's nodes as plain data, to be cut and rewired."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from oprig.job.ops import split_name
from oprig.job.plan import REFERENCE
from oprig.job.schema import Job
from oprig.protocol.result import Output


@dataclass(frozen=True)
class PlainNode:
    name: str
    op: str
    args: list[Any]
    kwargs: dict[str, Any]
    quantized: bool | None = None

    @property
    def reference(self) -> str:
        return f"${self.name}"

    @property
    def uses(self) -> list[str]:
        """Lists the references among its arguments, in order."""
        return list(dict.fromkeys(references_in([self.args, list(self.kwargs.values())])))

    @property
    def writes(self) -> bool:
        op, overload = split_name(self.op)
        return (op.endswith("_") and not op.endswith("__")) or "out" in (overload, *self.kwargs)

    def rewired(self, change: Callable[[str], Any]) -> "PlainNode":
        kwargs = {name: rewire(value, change) for name, value in self.kwargs.items()}
        return replace(self, args=rewire(self.args, change), kwargs=kwargs)

    def to_json(self) -> dict[str, Any]:
        fields = {"name": self.name, "op": self.op, "args": self.args}
        mark = {} if self.quantized is None else {"quantized": self.quantized}
        return fields | ({"kwargs": self.kwargs} if self.kwargs else {}) | mark


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("$")


def references_in(value: Any) -> Iterator[str]:
    if is_reference(value):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from references_in(item)


def rewire(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, list):
        return [rewire(item, change) for item in value]
    return change(value) if is_reference(value) else value


def split_reference(reference: str) -> tuple[str, int | None]:
    found = REFERENCE.fullmatch(reference)
    assert found is not None
    return found[1], None if found[2] is None else int(found[2])


def source_of(reference: str) -> str:
    """Returns the name of the node, or the position of the input."""
    return split_reference(reference)[0]


def as_graph(job: Job) -> Job:
    """Returns the same job with the same values, as a graph with every node and output named."""
    fields = job.to_json()
    if job.op is not None:
        name, keywords = split_name(job.op)[0].strip("_"), sorted(job.kwargs)
        # In this order, the keywords' tensors are drawn as they were.
        inputs = [*fields.get("inputs", []), *(fields["kwargs"][key] for key in keywords)]
        slots = [f"${position}" for position in range(len(inputs))]
        args, kwargs = slots[: len(job.inputs)], slots[len(job.inputs) :]
        op = str(job.plan.calls["op"].overload)
        nodes = [PlainNode(name, op, args, dict(zip(keywords, kwargs, strict=True)))]
        outputs = [f"${name}[{index}]" for index in job.outputs or ()]
        fields = {k: v for k, v in fields.items() if k not in ("op", "kwargs")} | {"inputs": inputs}
        if samples := job.plan.calibration:
            calibration = [_sample(inputs, ("inputs",), sample) for sample in samples]
            fields["quantize"] = fields["quantize"] | {"calibration": calibration}
    else:
        nodes, outputs = _named(job), fields.get("outputs") or []
    if schemes := job.node_schemes:
        named = zip(job.plan.calls, nodes, strict=True)
        layers = {node.reference: schemes[own] for own, node in named if own in schemes}
        fields["quantize"] = fields["quantize"] | {"layers": layers}
    if rewrites := job.plan.rewrites:
        named = zip(job.plan.calls, nodes, strict=True)
        fields["rewrites"] = {
            node.reference: rewrites[own] for own, node in named if own in rewrites
        }
    if job.is_already_quantized:
        # Or a part of it that has no quantizing node would be quantized anew.
        fields["quantize"] = False
    graph = [node.to_json() for node in nodes]
    return Job.parse(fields | {"graph": graph, "outputs": outputs or [nodes[-1].reference]})


def without_lost_layers(fields: dict[str, Any]) -> dict[str, Any]:
    """In a part of a job from `as_graph`, only the nodes that stay may be named."""
    left = {f"${node['name']}" for node in fields["graph"]}
    if rewrites := fields.get("rewrites"):
        kept = {
            name: rewrite
            for name, rewrite in rewrites.items()
            if name in (fields["outputs"] if rewrite == "nhwc" else left)
        }
        fields = fields | {"rewrites": kept}
    quantize = fields.get("quantize")
    if not (isinstance(quantize, dict) and quantize.get("layers")):
        return fields
    layers = {name: scheme for name, scheme in quantize["layers"].items() if name in left}
    return fields | {"quantize": quantize | {"layers": layers}}


def _sample(value: Any, at: tuple[str | int, ...], tensors: dict[Any, Any]) -> Any:
    if at in tensors:
        return tensors[at].to_json()
    if isinstance(value, list):
        return [_sample(item, (*at, index), tensors) for index, item in enumerate(value)]
    return value


def _named(job: Job) -> list[PlainNode]:
    given = job.graph or []
    taken = {node.name for node in given}
    nodes = []
    for index, node in enumerate(given):
        spare = (f"step{index}{'_' * length}" for length in count())
        name = node.name or next(name for name in spare if name not in taken)
        nodes.append(PlainNode(name, node.op, node.args, node.kwargs, node.quantized))
    return nodes


def nodes_of(graph: Job) -> list[PlainNode]:
    return _named(graph)


def needed(nodes: Sequence[PlainNode], outputs: Iterable[str]) -> list[PlainNode]:
    """Lists the nodes that the outputs depend on, with those that may write to what they read."""
    wanted = set(map(source_of, outputs))
    last = max((n for n, node in enumerate(nodes) if node.name in wanted), default=-1)
    # A view shares its memory, so a write can reach anything that comes from the same source.
    origins: dict[str, set[str]] = {}
    for node in nodes[: last + 1]:
        sources = map(source_of, node.uses)
        origins[node.name] = {node.name}.union(*(origins.get(s, {s}) for s in sources))
    touched = wanted.union(*(origins.get(name, ()) for name in wanted))
    kept = []
    for node in reversed(nodes[: last + 1]):
        if node.name in wanted or (node.writes and origins[node.name] & touched):
            wanted |= set(map(source_of, node.uses))
            kept.append(node)
    return kept[::-1]


def writers(nodes: Sequence[PlainNode], reference: str) -> list[PlainNode]:
    """Lists the nodes that write to an input, or to what may be a view of it."""
    seen, found = {source_of(reference)}, []
    for node in nodes:
        if node.uses and source_of(node.uses[0]) in seen:
            seen.add(node.name)
            if node.writes:
                found.append(node)
    return found


def returning_writes(graph: Job, outputs: Sequence[Output]) -> Job:
    """Adds each wrong write to the graph's results, so that no cut takes it away."""
    wrong = [o.writes for o in outputs if o.writes and o.passed is False and not o.rewritten]
    more = [node.reference for name in wrong for node in writers(nodes_of(graph), name)]
    returned = list(dict.fromkeys([*(graph.outputs or ()), *more]))
    return Job.parse(graph.to_json() | {"outputs": returned}) if more else graph
