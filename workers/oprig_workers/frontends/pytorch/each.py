"""Evaluates a model on a group of samples, node by node.

Each sample gets the bits that it would get alone. A sum of floats may depend on the size of its
batch, so most ops are still called once for each sample.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import torch

from oprig_simulators import Unsupported
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.torch_arrays import to_torch

T = TypeVar("T")

# These map each element exactly, wherever it lies.
BY_ELEMENT = (
    "quantize_per_tensor.default",
    "dequantize_per_tensor.default",
    "relu.default",
    "relu6.default",
    "hardtanh.default",
)
# On a small tensor, these take longer to set up than to compute.
BY_BATCH = ("conv1d.default", "conv2d.default", "batch_norm.default")
MOST_BATCHED_ELEMENTS = 2**15


@dataclass(eq=False)
class Each:
    """Holds a value for each sample. Any other value is shared by them all."""

    _values: list[Any] = field(default_factory=list)
    _stack: torch.Tensor | None = None
    """Until they are wanted one by one, the values may be here. `_values` then has a pattern."""

    @classmethod
    def of(cls, value: Any, count: int) -> "Each":
        return value if isinstance(value, Each) else cls([value] * count)

    @classmethod
    def of_inputs(cls, group: Sequence[Sequence[Array]]) -> list["Each"]:
        return [cls(list(map(to_torch, arrays))) for arrays in zip(*group, strict=True)]

    @classmethod
    def of_stack(cls, stack: torch.Tensor, like: torch.Tensor) -> "Each":
        """Each sample will have the dtype and the strides of `like`, which later ops count on."""
        return cls([like], stack.to(like.dtype))

    @property
    def like(self) -> Any:
        """Returns something with the first sample's shape and strides."""
        return self._values[0]

    @property
    def values(self) -> list[Any]:
        if self._stack is not None:
            rows, self._stack = self._stack.unbind(), None
            self._values = [torch.empty_like(self.like).copy_(row) for row in rows]
        return self._values

    def __getitem__(self, index: int) -> "Each":
        return Each([value[index] for value in self.values])

    def stacked(self) -> torch.Tensor:
        """Nothing may write to the result."""
        if self._stack is not None:
            return self._stack
        if any(value.shape != self.like.shape for value in self._values):
            raise Unsupported("several samples at once, whose tensors differ in shape")
        return torch.stack(self._values)


def for_each(
    count: int, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> Each:
    """Calls the function once for each sample."""
    names, rows = (
        list(kwargs),
        zip(*(_column(x, count) for x in (*args, *kwargs.values())), strict=True),
    )
    if not names:
        return Each(
            [function(*row) for row in rows] if args else [function() for _ in range(count)]
        )
    return Each(
        [
            function(*row[: len(args)], **dict(zip(names, row[len(args) :], strict=True)))
            for row in rows
        ]
    )


def for_all(
    count: int, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> Each:
    """Does the same in one call, for a function that maps each element of its first argument."""
    if not _varies_first(count, args, kwargs):
        return for_each(count, function, args, kwargs)
    given, *rest = args
    like = function(given.like, *rest, **kwargs)
    return Each.of_stack(function(given.stacked(), *rest, **kwargs), like)


def _as_one_batch(
    function: Callable[..., Any], given: Each, rest: list[Any], kwargs: dict[str, Any]
) -> torch.Tensor:
    stack = given.stacked()
    result: torch.Tensor = function(stack.flatten(0, 1).contiguous(), *rest, **kwargs)
    return result.reshape(len(stack), -1, *result.shape[1:])


@dataclass(frozen=True)
class GroupCalls:
    """Calls each op of one model in the quickest way that gives the same bits."""

    count: int = 1
    _patterns: dict[Hashable, torch.Tensor | None] = field(default_factory=dict)
    """A call that can take all samples as one batch has a sample's result here."""

    def of(self, count: int) -> "GroupCalls":
        return replace(self, count=count)

    def call(self, name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Each:
        op = function.__name__
        if op in BY_ELEMENT:
            return for_all(self.count, function, args, kwargs)
        if op in BY_BATCH and _varies_first(self.count, args, kwargs):
            given, *rest = args
            key = name, self.count, given.like.shape
            if key not in self._patterns:
                self._patterns[key] = self._try_as_batch(function, given.like, rest, kwargs)
            if (like := self._patterns[key]) is not None:
                return Each.of_stack(_as_one_batch(function, given, rest, kwargs), like)
        return for_each(self.count, function, args, kwargs)

    def _try_as_batch(
        self, function: Any, like: torch.Tensor, rest: list[Any], kwargs: dict[str, Any]
    ) -> torch.Tensor | None:
        """PyTorch picks a kernel by sizes alone, so noise shows whether the order of sums holds."""
        if like.numel() > MOST_BATCHED_ELEMENTS or not like.is_floating_point():
            return None
        seeded = torch.Generator().manual_seed(0)
        noise = Each.of_stack(torch.randn(self.count, *like.shape, generator=seeded), like)
        try:
            together = _as_one_batch(function, noise, rest, kwargs)
        except RuntimeError:
            # The input has no axis for a batch.
            return None
        ends = [function(noise.values[at], *rest, **kwargs) for at in (0, -1)]
        return ends[0] if all(map(torch.equal, ends, together[[0, -1]])) else None


def _varies_first(count: int, args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Says whether there are several samples, which differ only in the first argument."""
    return count > 1 and isinstance(args[0], Each) and len([*found_in([args, kwargs], Each)]) == 1


def _column(value: Any, count: int) -> list[Any]:
    if isinstance(value, list) and next(found_in(value, Each), None):
        return list(map(list, zip(*(_column(item, count) for item in value), strict=True)))
    return value.values if isinstance(value, Each) else [value] * count


def found_in(arguments: Any, kind: type[T]) -> Iterator[T]:
    if isinstance(arguments, kind):
        yield arguments
    elif isinstance(arguments, list | dict):
        for item in arguments.values() if isinstance(arguments, dict) else arguments:
            if isinstance(item, (kind, list, dict)):
                yield from found_in(item, kind)


class Diverges(Exception):
    """Some of a group's samples take another way than the rest."""

    def __init__(self, some: Array) -> None:
        self.parts = np.flatnonzero(some), np.flatnonzero(~some)


def for_every_sample(holds: Array) -> bool:
    """Makes one decision for the whole group, if its samples agree."""
    if holds.any() != holds.all():
        raise Diverges(holds)
    return bool(holds.all())
