"""Holds a node's value for each sample of a group, and calls functions on such values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from oprig_simulators import Unsupported
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.torch_arrays import to_torch

T = TypeVar("T")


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
        """Returns something with the first sample's shape and strides. It may have no values."""
        return self._values[0]

    @property
    def values(self) -> list[Any]:
        if self._stack is not None:
            rows, self._stack = self._stack.unbind(), None
            self._values = [torch.empty_like(self.like, device="cpu").copy_(row) for row in rows]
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
    if not varies_first(count, args, kwargs):
        return for_each(count, function, args, kwargs)
    given, *rest = args
    like = function(torch.zeros_like(given.like, device="cpu"), *rest, **kwargs)
    return Each.of_stack(function(given.stacked(), *rest, **kwargs), like)


def varies_first(count: int, args: list[Any], kwargs: dict[str, Any]) -> bool:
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
