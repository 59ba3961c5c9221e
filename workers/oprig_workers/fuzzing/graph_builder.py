"""Builds a random graph, and keeps the values that PyTorch gives it so far."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

from oprig.diagnosis.nodes import PlainNode
from oprig.job.tensor import Tensor
from oprig_workers.fuzzing.profiles import Profile
from oprig_workers.tensors.torch_arrays import to_torch
from oprig_workers.tensors.values import materialize

T = TypeVar("T")
Shape = tuple[int, ...]

MOST_ELEMENTS = 4096
# Odd lengths, and those on either side of an NPU's blocks of 8 and 16.
LENGTHS = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 17)
BOTH_SIGNS: tuple[dict[str, Any], ...] = (
    {"normal": [0, 1]},
    *({"uniform": bounds} for bounds in ([-1, 1], [-4, 4], [-3, 1], [-1, 8])),
)
POSITIVE: tuple[dict[str, Any], ...] = ({"uniform": [0.5, 4]}, {"uniform": [0.25, 1]})
EDGES: tuple[dict[str, Any], ...] = (
    *({"uniform": bounds} for bounds in ([-4, -0.5], [-0.02, 0.02], [-100, 100], [9, 11])),
    # Zeros and ties.
    {"randint": [-3, 4]},
    {"randint": [-128, 128]},
)
FLOATS = (*BOTH_SIGNS * 3, *POSITIVE * 2, *EDGES)
INTEGERS = ([-20, 20], [-20, 20], [1, 6], [0, 8], [-100, 100])
ROLES = ("frozen", "frozen", "parameter", "buffer", "attribute")


class InvalidCall(Exception):
    """The arguments that were drawn make no valid call."""


def require(condition: object) -> None:
    if not condition:
        raise InvalidCall


@dataclass(frozen=True, eq=False)
class Value:
    reference: str
    tensor: torch.Tensor
    constant: bool = False

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> str:
        return str(self.tensor.dtype).removeprefix("torch.")


@dataclass
class GraphBuilder:
    rng: random.Random
    profile: Profile
    seed: int
    """This is the job's seed, from which its tensors follow."""
    inputs: list[dict[str, Any]] = field(default_factory=list)
    nodes: list[PlainNode] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    """These are the inputs and the results."""

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def one_of(self, *choices: T) -> T:
        require(choices)
        return self.rng.choice(choices)

    def by_weight(self, weights: dict[T, Any]) -> T:
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def length(self) -> int:
        return self.rng.choice(LENGTHS)

    def dtype(self) -> str:
        return self.by_weight(self.profile.dtypes)

    def shape(self) -> Shape:
        rank = self.by_weight(self.profile.ranks)
        while True:
            shape = [self.length() for _ in range(rank)]
            if rank >= 4:
                shape[0] = self.one_of(1, 1, 1, 2, 3)
            if math.prod(shape) <= MOST_ELEMENTS // 4:
                return tuple(shape)

    def known(self, fits: Callable[[Value], bool], share: float = 0.4) -> Value | None:
        """Often reuses a value of the graph, as two readers of one value are a hard case."""
        found = list(filter(fits, self.values))
        return self.rng.choice(found) if found and self.chance(share) else None

    def fresh(self, shape: Sequence[int], dtype: str, *, constant: bool = False) -> Value:
        if constant and (like := self._like_a_constant(tuple(shape), dtype)):
            return like
        if constant and self.chance(0.15):
            source = {"fill": self.one_of(0, 1, 1) if dtype == "bool" else self.one_of(0, 1, 1, 2)}
        elif dtype == "bool":
            source = {"bernoulli": self.one_of(0.5, 0.5, 0.1, 0.9)}  # type: ignore[dict-item]
        elif "int" in dtype:
            source = {"randint": [0, 20] if dtype == "uint8" else self.one_of(*INTEGERS)}  # type: ignore[dict-item]
        else:
            source = self.one_of(*FLOATS)
        return self.tensor(shape, dtype, source, constant=constant)

    def weight(self, shape: Sequence[int], dtype: str) -> Value:
        deviation = round(1 / math.sqrt(math.prod(shape[1:]) or 1), 3)
        if dtype != "float32" or self.chance(0.08):
            return self.fresh(shape, dtype, constant=self.chance(0.5))
        like = self._like_a_constant(tuple(shape), dtype)
        return like or self.tensor(shape, dtype, {"normal": [0, deviation]}, constant=True)

    def _like_a_constant(self, shape: Shape, dtype: str) -> Value | None:
        """Reuses a constant of the graph, or its elements, as a compiler may merge equal ones."""
        other = self.known(lambda v: v.constant and v.tensor.numel() == math.prod(shape), 0.6)
        if other is None:
            return None
        if (other.shape, other.dtype) == (shape, dtype) and self.chance(0.5):
            return other
        elements = other.tensor.to(getattr(torch, dtype)).flatten().tolist()
        return self.tensor(shape, dtype, {"data": elements}, constant=True) if elements else None

    def tensor(
        self, shape: Sequence[int], dtype: str, source: dict[str, Any], *, constant: bool
    ) -> Value:
        require(math.prod(shape) <= MOST_ELEMENTS)
        fields = {"shape": list(shape), **source, "dtype": dtype}
        if constant:
            role = source.get("role") or self.one_of(*ROLES)
            fields |= {"constant": True} | ({} if role == "frozen" else {"role": role})
        elif len(shape) == 4 and self.chance(0.06):
            fields["layout"] = "channels_last"
        array = materialize(Tensor.parse(fields), [self.seed, len(self.inputs), 0, 0], Path())
        value = Value(f"${len(self.inputs)}", to_torch(array), constant)
        self.inputs.append(fields)
        self.values.append(value)
        return value
