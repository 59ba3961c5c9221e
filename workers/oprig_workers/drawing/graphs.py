"""A graph, grown a step at a time. Whatever call eager PyTorch accepts is kept."""

import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from oprig.diagnosis.steps import PlainStep, needed, source_of
from oprig.errors import InvalidRequest
from oprig.job.arguments import TorchName
from oprig.job.ops import Overload, find_overloads
from oprig.job.schema import Job
from oprig_workers.cases.case import build_case, reference_to
from oprig_workers.drawing.arguments import draw_arguments, some_optional, subject_of
from oprig_workers.drawing.manners import LAYERS, Manner
from oprig_workers.drawing.pool import Foreign, check_reach, overloads_of
from oprig_workers.drawing.scene import Scene
from oprig_workers.drawing.sketch import MOST_ELEMENTS, Sketch, Unfit, Value, require
from oprig_workers.pytorch.model import Evaluation
from oprig_workers.pytorch.tensors import to_torch

MOST_RANK, MOST_OUTPUTS = 6, 4
# Quantizing loses what lies outside, which is no compiler's fault.
SIZES = (0.005, 2000)
# A step with an input of its own may choose it, so that choosy ops are not rare.
TRIES_ON_FRESH, TRIES_ON_KNOWN, TRIES_PER_CHOICE = 160, 32, 8
SHARES = {"again": 0.08, "in place": 0.1, "constant": 0.05, "branch": 0.03}
IDLE_SHARE = 0.1


def grow(rng: random.Random, manner: Manner, weights: Mapping[str, float]) -> dict[str, Any]:
    """The `graph`, `inputs`, `outputs` and `seed` of a job."""
    while True:
        sketch = Sketch(rng, manner, rng.randrange(2**31))
        count, may_idle = sketch.one_of(*manner.step_counts), sketch.chance(IDLE_SHARE)
        while len(sketch.steps) < count:
            _add_step(sketch, _draw_op(sketch, weights))
        for _ in range(2):
            if not may_idle and any(_is_idle(sketch, value) for value in _unread(sketch)):
                _add_step(sketch, overloads_of(sketch.one_of("add", "mul", "cat")))
        unread = _unread(sketch)
        if not may_idle and any(_is_idle(sketch, value) for value in unread):
            continue
        results = [value for value in sketch.values if _is_result(value) and value.tensor.numel()]
        outputs = [value.reference for value in results if value in unread or sketch.chance(0.08)]
        if outputs and not all(tensor.get("constant") for tensor in sketch.inputs):
            return _fields(sketch, sketch.steps) | {"outputs": outputs[-MOST_OUTPUTS:]}


def _unread(sketch: Sketch) -> list[Value]:
    read = {reference for step in sketch.steps for reference in step.uses}
    return [value for value in sketch.values if _is_result(value) and value.reference not in read]


def _is_idle(sketch: Sketch, output: Value) -> bool:
    """It is an input over again, or depends on none. Few models have such an output."""
    fed = [value for value in sketch.values if not (_is_result(value) or value.constant)]
    used = {r for step in needed(sketch.steps, [output.reference]) for r in step.uses}
    tensor = output.tensor
    return (
        not any(value.reference in used for value in fed)
        or any(v.dtype == output.dtype and torch.equal(v.tensor, tensor) for v in fed)
        or tensor.numel() > torch.unique(tensor).numel() == 1
    )


def _is_result(value: Value) -> bool:
    return not source_of(value.reference).isdecimal()


def _draw_op(sketch: Sketch, weights: Mapping[str, float]) -> list[Overload]:
    if sketch.steps and sketch.chance(SHARES["again"]):
        # Two calls that are nearly alike tempt a compiler to merge them.
        return find_overloads(sketch.one_of(*sketch.steps).op)
    if sketch.chance(sketch.manner.layer_share):
        op = sketch.one_of(*sketch.one_of(*LAYERS).split())
    else:
        op = sketch.by_weight(dict(weights))
    return (sketch.chance(SHARES["in place"]) and overloads_of(f"{op}_")) or overloads_of(op)


def _add_step(sketch: Sketch, overloads: list[Overload]) -> None:
    """Or leave the sketch as it is, if PyTorch accepts none of the tries."""
    inputs, values = len(sketch.inputs), len(sketch.values)
    results = [value for value in sketch.values if _is_result(value)]
    known = None
    if results and not sketch.chance(SHARES["branch"]):
        known = (
            results[-1]
            if sketch.chance(sketch.manner.onward_share)
            else sketch.one_of(*sketch.values)
        )
    writes = overloads[0].op.endswith("_")
    if writes and not (sketch.manner.writes_outside or (known and _has_own_memory(known))):
        return
    state = writes and sketch.manner.writes_outside and sketch.chance(0.3)
    for attempt in range(TRIES_ON_KNOWN if known else TRIES_ON_FRESH):
        if attempt % TRIES_PER_CHOICE == 0:
            overload = sketch.one_of(*overloads)
            given = some_optional(sketch, overload)
        try:
            subject = _subject(sketch, known, state=state) if subject_of(overload) else None
            arguments = draw_arguments(Scene(sketch, overload, subject), given)
            _try_call(sketch, overload, arguments)
            _keep(sketch, overload, arguments)
            return
        # PyTorch rejects a call with any kind of exception.
        except Exception as error:
            del sketch.inputs[inputs:], sketch.values[values:]
            if isinstance(error, Foreign):
                return


def _has_own_memory(value: Value) -> bool:
    return _is_result(value) and not value.tensor._is_view()


def _subject(sketch: Sketch, known: Value | None, *, state: bool) -> Value:
    if known and state:
        return sketch.fresh(known.shape, known.dtype, constant=True)
    constant = state or sketch.chance(SHARES["constant"])
    return known or sketch.fresh(sketch.shape(), sketch.dtype(), constant=constant)


def _try_call(sketch: Sketch, overload: Overload, arguments: dict[str, Any]) -> None:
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
    require(0 < len(results) <= MOST_OUTPUTS and all(_is_tame(sketch, r) for r in results))
    require(all(result.numel() for result in results) or sketch.chance(0.05))
    # A result that is all one value hides most faults.
    require(results[0].unique().numel() > 1 or sketch.chance(0.08))


def _is_tame(sketch: Sketch, tensor: torch.Tensor) -> bool:
    fits = tensor.numel() <= MOST_ELEMENTS and tensor.dim() <= MOST_RANK
    if not fits or str(tensor.dtype).removeprefix("torch.") not in sketch.manner.dtypes:
        return False
    size = float(tensor.double().abs().max()) if tensor.numel() else 0
    return size == 0 or SIZES[0] <= size <= SIZES[1]


def _keep(sketch: Sketch, overload: Overload, arguments: dict[str, Any]) -> None:
    """The whole graph is evaluated as a job, since a write reaches every view of its tensor."""
    placed = [p.name for p in overload.parameters if p.required and not p.keyword_only]
    step = PlainStep(
        f"s{len(sketch.steps)}",
        str(overload).removesuffix(".default" * (len(find_overloads(overload.op)) == 1)),
        [_plain(arguments[name]) for name in placed],
        {name: _plain(value) for name, value in arguments.items() if name not in placed},
    )
    used = set(step.uses) | {reference for other in sketch.steps for reference in other.uses}
    require(all(f"${position}" in used for position in range(len(sketch.inputs))))
    try:
        job = Job.parse(_fields(sketch, [*sketch.steps, step]) | {"target": "portable"})
    except InvalidRequest:
        raise Unfit from None
    values = list(_evaluate(job))
    require(all(_is_tame(sketch, value.tensor) for value in values if _is_result(value)))
    sketch.steps.append(step)
    sketch.values = values


def _evaluate(job: Job) -> Iterator[Value]:
    case = build_case(job, Path())
    tensors = {at: to_torch(array) for at, array in (case.fed | case.constants).items()}
    yield from (Value(reference_to(at), t, at in case.constants) for at, t in tensors.items())
    evaluation = Evaluation(tensors)
    for name, call in job.plan.calls.items():
        result = evaluation.step(name, call)
        if isinstance(result, torch.Tensor):
            yield Value(f"${name}", result)
        else:
            yield from (Value(f"${name}[{n}]", item) for n, item in enumerate(result))


def _fields(sketch: Sketch, steps: list[PlainStep]) -> dict[str, Any]:
    graph = [step.to_json() for step in steps]
    return {"graph": graph, "inputs": sketch.inputs, "seed": sketch.seed}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, Value):
        return value.reference
    return value.name if isinstance(value, TorchName) else value
