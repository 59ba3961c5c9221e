"""Works out which node or input each element of an output comes from.

The graph is evaluated a second time, on tensors that hold labels in place of numbers. An op that
only moves values moves the labels likewise, also through views and writes.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from oprig.job.arguments import Call, NodeResult, Operand
from oprig.job.plan import Plan
from oprig_workers.frontends.pytorch.model import Evaluation, JobModule, aten_op
from oprig_workers.judging.op_kinds import keeps_values
from oprig_workers.judging.reference import Parts
from oprig_workers.tensors.job_data import JobData, reference_to
from oprig_workers.tensors.torch_arrays import to_torch

JOINS = ("cat", "concat", "stack", "scatter", "copy", "index_put")
CHOOSING = ("index", "indices", "condition", "mask", "repeats")
# One of a few values can lie near zero by chance, so such parts count with the others of their op.
FEWEST_ALONE = 4
# Every element of their result has the same range.
BOUNDED = ("sigmoid", "hardsigmoid", "tanh", "softmax", "_softmax")
ARITHMETIC = ("mul", "div", "add", "sub", "rsub")


def has_one_unit(plan: Plan, value: Operand | NodeResult) -> bool:
    """Says whether a value is a bounded activation, moved or scaled by single numbers only."""
    while isinstance(value, NodeResult):
        call = plan.calls[value.step]
        op, arguments = call.overload.op, tree_leaves(call.arguments)
        if op in BOUNDED:
            return True
        tensors = [one for one in arguments if isinstance(one, Operand | NodeResult)]
        wide = [one for one in tensors if isinstance(one, NodeResult) or one.tensor.size > 1]
        if len(wide) != 1 or not (op in ARITHMETIC or keeps_values(op)):
            break
        (value,) = wide
    return False


def find_parts(model: JobModule, job_data: JobData) -> list[Parts | None]:
    """Covers the model's results and then its writes. It is empty if the model joins nothing."""
    plan = model.plan
    if not any(join in call.overload.op for call in plan.calls.values() for join in JOINS):
        return []
    real = {at: to_torch(array) for at, array in (job_data.fed | job_data.constants).items()}
    labels = _Labels()
    marked = {at: labels.new(tensor, reference_to(at), "input") for at, tensor in real.items()}
    values, marks = Evaluation(real), Evaluation(marked)
    for name, call in plan.calls.items():
        marks.results[name] = labels.after(marks, name, call, values.step(name, call))
    return list(map(labels.parts, [*marks.outputs(plan), *(marked[w.at] for w in model.writes)]))


class _Labels:
    """A tensor of integers stands for itself, as a later node may index with it."""

    def __init__(self) -> None:
        self._sources: list[tuple[str, str]] = []

    def new(self, like: Any, name: str, op: str) -> Any:
        if not _is_float(like):
            return like.clone() if isinstance(like, torch.Tensor) else like
        self._sources.append((name, op))
        return torch.full_like(like, len(self._sources) - 1, dtype=torch.float32)

    def after(self, marks: Evaluation, name: str, call: Call, result: Any) -> Any:
        op, kind = aten_op(call), call.overload.op
        moves = keeps_values(kind) and not {"reduce", "value"} & call.arguments.keys()
        if moves and not _mixes_types(marks, call):
            # Where the labels' dtype or strides do not suit the op, its result is a new part.
            with suppress(RuntimeError):
                if not call.arguments.get("accumulate"):
                    return marks.step(name, call)
        given = list(filter(_is_float, tree_leaves(marks.resolve([*call.arguments.values()]))))
        if torch.Tag.pointwise in op.tags and _is_float(result):
            joined = (t for t in given if t.shape == result.shape and _is_joined(t))
            own = next(joined, None)
            if op._schema.is_mutable and given and given[0].shape == result.shape:
                return given[0].copy_(self.new(result, f"${name}", kind) if own is None else own)
            if own is not None:
                return torch.empty_like(result, dtype=torch.float32).copy_(own)
        return tree_map(lambda leaf: self.new(leaf, f"${name}", kind), result)

    def parts(self, labels: torch.Tensor) -> Parts | None:
        if not (_is_float(labels) and _is_joined(labels)):
            return None
        found, places, counts = np.unique(labels.numpy(), return_inverse=True, return_counts=True)
        sources = [self._sources[int(label)] for label in found]
        few = Counter(op for (_, op), n in zip(sources, counts, strict=True) if n < FEWEST_ALONE)
        names = [
            f"each {op}" if count < FEWEST_ALONE and few[op] > 1 else name
            for (name, op), count in zip(sources, counts, strict=True)
        ]
        distinct, numbers = np.unique(names, return_inverse=True)
        return Parts(numbers.astype(np.int32)[places], distinct.tolist())


def _mixes_types(marks: Evaluation, call: Call) -> bool:
    """Integers that are joined to floats would be taken for labels."""
    moved = [value for name, value in call.arguments.items() if name not in CHOOSING]
    tensors = [leaf for leaf in tree_leaves(marks.resolve(moved)) if isinstance(leaf, torch.Tensor)]
    return len(set(map(_is_float, tensors))) > 1


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_joined(labels: torch.Tensor) -> bool:
    return bool(labels.numel() and labels.min() != labels.max())
