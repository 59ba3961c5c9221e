"""Grows a graph one node at a time. It keeps whatever call eager PyTorch accepts."""

import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from oprig.diagnosis.nodes import PlainNode, needed, source_of
from oprig.errors import InvalidRequest
from oprig.job.arguments import TorchName
from oprig.job.ops import Overload, find_overloads
from oprig.job.schema import Job
from oprig_workers.frontends.pytorch.model import Evaluation
from oprig_workers.fuzzing.arguments import draw_arguments, some_optional, subject_of
from oprig_workers.fuzzing.call_context import CallContext
from oprig_workers.fuzzing.graph_builder import (
    MOST_ELEMENTS,
    GraphBuilder,
    InvalidCall,
    Value,
    require,
)
from oprig_workers.fuzzing.op_pool import NotDelegated, check_reach, overloads_of
from oprig_workers.fuzzing.profiles import LAYERS, Profile
from oprig_workers.tensors.job_data import load_job_data, reference_to
from oprig_workers.tensors.torch_arrays import to_torch

MOST_RANK, MOST_OUTPUTS = 6, 4
# Quantizing loses what lies outside, which is no compiler's fault.
SIZES = (0.005, 2000)
# A node with an input of its own may choose it, so that choosy ops are not rare.
TRIES_ON_FRESH, TRIES_ON_KNOWN, TRIES_PER_CHOICE = 160, 32, 8
SHARES = {"again": 0.08, "in place": 0.1, "constant": 0.05, "branch": 0.03}
IDLE_SHARE = 0.1


def grow(rng: random.Random, profile: Profile, weights: Mapping[str, float]) -> dict[str, Any]:
    """Returns the `graph`, `inputs`, `outputs` and `seed` of a job."""
    while True:
        builder = GraphBuilder(rng, profile, rng.randrange(2**31))
        count, may_idle = builder.one_of(*profile.node_counts), builder.chance(IDLE_SHARE)
        while len(builder.nodes) < count:
            _add_node(builder, _draw_op(builder, weights))
        for _ in range(2):
            if not may_idle and any(_is_idle(builder, value) for value in _unread(builder)):
                _add_node(builder, overloads_of(builder.one_of("add", "mul", "cat")))
        unread = _unread(builder)
        if not may_idle and any(_is_idle(builder, value) for value in unread):
            continue
        results = [value for value in builder.values if _is_result(value) and value.tensor.numel()]
        outputs = [value.reference for value in results if value in unread or builder.chance(0.08)]
        if outputs and not all(tensor.get("constant") for tensor in builder.inputs):
            return _fields(builder, builder.nodes) | {"outputs": outputs[-MOST_OUTPUTS:]}


def _unread(builder: GraphBuilder) -> list[Value]:
    read = {reference for node in builder.nodes for reference in node.uses}
    return [value for value in builder.values if _is_result(value) and value.reference not in read]


def _is_idle(builder: GraphBuilder, output: Value) -> bool:
    """Such an output repeats an input, or depends on none. Few models have one."""
    fed = [value for value in builder.values if not (_is_result(value) or value.constant)]
    used = {r for node in needed(builder.nodes, [output.reference]) for r in node.uses}
    tensor = output.tensor
    return (
        not any(value.reference in used for value in fed)
        or any(v.dtype == output.dtype and torch.equal(v.tensor, tensor) for v in fed)
        or tensor.numel() > torch.unique(tensor).numel() == 1
    )


def _is_result(value: Value) -> bool:
    return not source_of(value.reference).isdecimal()


def _draw_op(builder: GraphBuilder, weights: Mapping[str, float]) -> list[Overload]:
    if builder.nodes and builder.chance(SHARES["again"]):
        # Two calls that are nearly alike tempt a compiler to merge them.
        return find_overloads(builder.one_of(*builder.nodes).op)
    if builder.chance(builder.profile.layer_share):
        op = builder.one_of(*builder.one_of(*LAYERS).split())
    else:
        op = builder.by_weight(dict(weights))
    return (builder.chance(SHARES["in place"]) and overloads_of(f"{op}_")) or overloads_of(op)


def _add_node(builder: GraphBuilder, overloads: list[Overload]) -> None:
    """Leaves the graph as it is, if PyTorch accepts none of the tries."""
    inputs, values = len(builder.inputs), len(builder.values)
    results = [value for value in builder.values if _is_result(value)]
    known = None
    if results and not builder.chance(SHARES["branch"]):
        known = (
            results[-1]
            if builder.chance(builder.profile.onward_share)
            else builder.one_of(*builder.values)
        )
    writes = overloads[0].op.endswith("_")
    if writes and not (builder.profile.writes_outside or (known and _has_own_memory(known))):
        return
    state = writes and builder.profile.writes_outside and builder.chance(0.3)
    for attempt in range(TRIES_ON_KNOWN if known else TRIES_ON_FRESH):
        if attempt % TRIES_PER_CHOICE == 0:
            overload = builder.one_of(*overloads)
            given = some_optional(builder, overload)
        try:
            subject = _subject(builder, known, state=state) if subject_of(overload) else None
            arguments = draw_arguments(CallContext(builder, overload, subject), given)
            _try_call(builder, overload, arguments)
            _keep(builder, overload, arguments)
            return
        # PyTorch rejects a call with any kind of exception.
        except Exception as error:
            del builder.inputs[inputs:], builder.values[values:]
            if isinstance(error, NotDelegated):
                return


def _has_own_memory(value: Value) -> bool:
    return _is_result(value) and not value.tensor._is_view()


def _subject(builder: GraphBuilder, known: Value | None, *, state: bool) -> Value:
    if known and state:
        return builder.fresh(known.shape, known.dtype, constant=True)
    constant = state or builder.chance(SHARES["constant"])
    return known or builder.fresh(builder.shape(), builder.dtype(), constant=constant)


def _try_call(builder: GraphBuilder, overload: Overload, arguments: dict[str, Any]) -> None:
    def resolve(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolve, value))
        if isinstance(value, Value):
            return value.tensor.clone()
        return getattr(torch, value.name) if isinstance(value, TorchName) else value

    def call() -> Any:
        op = getattr(getattr(torch.ops.aten, overload.op), overload.name)
        return op(**{name: resolve(value) for name, value in arguments.items()})

    check_reach(overload.op, call)
    results = tree_leaves(call())
    require(0 < len(results) <= MOST_OUTPUTS and all(_is_moderate(builder, r) for r in results))
    require(all(result.numel() for result in results) or builder.chance(0.05))
    # A result that is all one value hides most faults.
    require(results[0].unique().numel() > 1 or builder.chance(0.08))


def _is_moderate(builder: GraphBuilder, tensor: torch.Tensor) -> bool:
    fits = tensor.numel() <= MOST_ELEMENTS and tensor.dim() <= MOST_RANK
    if not fits or str(tensor.dtype).removeprefix("torch.") not in builder.profile.dtypes:
        return False
    size = float(tensor.double().abs().max()) if tensor.numel() else 0
    return size == 0 or SIZES[0] <= size <= SIZES[1]


def _keep(builder: GraphBuilder, overload: Overload, arguments: dict[str, Any]) -> None:
    """The whole graph is evaluated as a job, since a write reaches every view of its tensor."""
    placed = [p.name for p in overload.parameters if p.required and not p.keyword_only]
    node = PlainNode(
        f"s{len(builder.nodes)}",
        str(overload).removesuffix(".default" if len(find_overloads(overload.op)) == 1 else ""),
        [_plain(arguments[name]) for name in placed],
        {name: _plain(value) for name, value in arguments.items() if name not in placed},
    )
    used = set(node.uses) | {reference for other in builder.nodes for reference in other.uses}
    require(all(f"${position}" in used for position in range(len(builder.inputs))))
    try:
        job = Job.parse(_fields(builder, [*builder.nodes, node]) | {"target": "portable"})
    except InvalidRequest:
        raise InvalidCall from None
    values = list(_evaluate(job))
    require(all(_is_moderate(builder, value.tensor) for value in values if _is_result(value)))
    builder.nodes.append(node)
    builder.values = values


def _evaluate(job: Job) -> Iterator[Value]:
    job_data = load_job_data(job, Path())
    tensors = {at: to_torch(array) for at, array in (job_data.fed | job_data.constants).items()}
    yield from (Value(reference_to(at), t, at in job_data.constants) for at, t in tensors.items())
    evaluation = Evaluation(tensors)
    for name, call in job.plan.calls.items():
        result = evaluation.step(name, call)
        if isinstance(result, torch.Tensor):
            yield Value(f"${name}", result)
        else:
            yield from (Value(f"${name}[{n}]", item) for n, item in enumerate(result))


def _fields(builder: GraphBuilder, nodes: list[PlainNode]) -> dict[str, Any]:
    graph = [node.to_json() for node in nodes]
    return {"graph": graph, "inputs": builder.inputs, "seed": builder.seed}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, Value):
        return value.reference
    return value.name if isinstance(value, TorchName) else value
