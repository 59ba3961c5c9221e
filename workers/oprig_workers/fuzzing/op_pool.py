"""Chooses the ops to draw, and how often. The back end's source says which it has code for."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

from oprig.diagnosis.patterns import op_group, plain_op
from oprig.job.arguments import is_out
from oprig.job.draw import Draw
from oprig.job.ops import Overload, find_overloads, split_name
from oprig_workers.fuzzing.branches import passes
from oprig_workers.internals.private import ARM

NAMING_OPS = ("_passes", "operator_support", "quantizer")
# Of all nodes, those whose op the back end knows only by what PyTorch decomposes it into.
COMPOSITE_SHARE = 0.12
# These make no numbers of their own, or are for training and for other kinds of tensor.
NO_MODEL_HAS = re.compile(
    "^_[^_]|^__i|^sym_|backward|loss|entropy|fft|stft|sparse|dense|quant|complex|real|imag|conj"
)
# These trust their caller to give shapes that fit, and crash if they do not.
UNCHECKED = re.compile("^native_|^lstm|^gru|^rnn_")
MOST_PARAMETERS = 6


def overloads_of(op: str) -> list[Overload]:
    """Returns the overloads that a job may call, that this torch has, and that give tensors."""
    with suppress(ValueError, AttributeError):
        own = getattr(torch.ops.aten, split_name(op)[0]).overloads()
        return [
            overload
            for overload in find_overloads(op)
            if overload.name in own
            and overload.returns
            and all(kind.startswith("Tensor") for kind in overload.returns)
            and not any(map(is_out, overload.parameters))
        ]
    return []


def _ops_in(source: str) -> set[str]:
    return {plain_op(name) for name in re.findall(r"\baten\.(\w+)", source)}


@functools.cache
def named_ops() -> frozenset[str]:
    folders = (Path(f) for name in NAMING_OPS for f in import_module(f"{ARM}.{name}").__path__)
    sources = (path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py"))
    return frozenset(("_to_copy", *(op for source in sources for op in _ops_in(source))))


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions())


@functools.cache
def _composites() -> list[str]:
    """Returns the ops that models call: a tensor's methods, and the functions of `torch.nn`."""
    ops = {overload._opname for overload in _decompositions()}
    public = {*dir(torch.Tensor), *dir(torch.nn.functional)}
    return sorted(op for op in ops & public if plain_op(op) == op)


def weights(draw: Draw) -> dict[str, float]:
    """An op weighs more if its passes have untaken branches, or if it has many arguments."""
    untaken: dict[str, float] = Counter()  # type: ignore[assignment]
    for name, one in passes().items():
        ops = _ops_in(one.source)
        for op in ops:
            untaken[op] += draw.untaken.get(name, one.branches) / len(ops)

    def weigh(ops: list[str], share: float) -> dict[str, float]:
        ops = [op for op in ops if not (NO_MODEL_HAS.search(op) or UNCHECKED.search(op))]
        usable = {op: own for op in ops if (own := overloads_of(op))}
        kins, raw = Counter(map(op_group, usable)), {}
        for op, overloads in usable.items():
            ways = min(max(len(overload.parameters) for overload in overloads), MOST_PARAMETERS)
            # Thirty curves are nearly one case to a compiler.
            raw[op] = math.sqrt(ways * (1 + math.sqrt(untaken[op])) / math.sqrt(kins[op_group(op)]))
        total = sum(raw.values())
        return {op: share * w / total / (1 + draw.barren.get(op, 0)) ** 2 for op, w in raw.items()}

    others = [op for op in _composites() if op not in named_ops()]
    return weigh(sorted(named_ops()), 1 - COMPOSITE_SHARE) | weigh(others, COMPOSITE_SHARE)


class NotDelegated(Exception):
    """The op comes down to one that the back end does not name, so it would stay on the CPU."""


class _Decomposing(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if plain_op(func._opname) in named_ops():
            return func(*args, **(kwargs or {}))
        if func in _decompositions():
            with self:
                result = _decompositions()[func](*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        raise NotDelegated


def check_reach(op: str, call: Callable[[], object]) -> None:
    """This comes before the call itself, as some rare kernels crash on odd arguments."""
    if plain_op(op) not in named_ops():
        with _Decomposing():  # type: ignore[no-untyped-call]
            call()
