"""Keeps the sums that give the quantization error of groups of elements, over many samples."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oprig_workers.tensors.arrays import Array

Grouping = Callable[[np.ufunc, Array], Array]
"""A grouping reduces an array in the shape of one sample to an entry for each group."""


class Sums(NamedTuple):
    """Each field is an array with an entry for each group, or one such entry."""

    size: Any
    zeros: Any
    want: Any
    product: Any
    squared_error: Any
    squared_got: Any
    squared_want: Any
    squared_abs_max: Any
    peak_got: Any
    peak_reach: Any
    above_zero: Any
    below_zero: Any

    def join(self, other: "Sums") -> "Sums":
        return Sums(*(join(a, b) for join, a, b in zip(REDUCTIONS, self, other, strict=True)))

    def rms(self, squared: Any) -> Any:
        return np.sqrt(squared / self.size)

    @property
    def peak_want(self) -> Any:
        return np.maximum(self.above_zero, self.below_zero)

    @property
    def spread(self) -> Any:
        """Returns the standard deviation of the float values."""
        return np.sqrt(np.fmax(self.squared_want / self.size - (self.want / self.size) ** 2, 0))


REDUCTIONS = Sums(*[np.add] * 8, *[np.maximum] * 4)


def sums_of(got: Array, want: Array, abs_max: Array, groupings: Sequence[Grouping]) -> list[Sums]:
    """The arrays have a batch of samples along their first axis."""
    columns = []
    for reduction, term in zip(REDUCTIONS, _terms(got, want, abs_max), strict=True):
        by_element = reduction.reduce(term, axis=0, dtype=np.float64)
        columns.append([grouping(reduction, by_element) for grouping in groupings])
    return [Sums(*row) for row in zip(*columns, strict=True)]


def _terms(got: Array, want: Array, abs_max: Array) -> Iterator[Array]:
    """Yields the terms in the order of `Sums`, one at a time, as an output may be large."""
    yield np.broadcast_to(1.0, got.shape)
    yield want == 0
    yield want
    yield got * want
    yield np.square(got - want)
    yield from map(np.square, (got, want, abs_max))
    yield np.abs(got)
    yield from (abs_max, want, -want)


def by_label(labels: Array | None) -> Grouping:
    """The labels count from 0, and leave none out. Without them, all elements are one group."""
    if labels is None:
        return lambda reduction, values: reduction.reduce(values, axis=None)[None]
    order = np.argsort(labels, axis=None)
    starts = np.flatnonzero(np.diff(labels.ravel()[order], prepend=-1))
    return lambda reduction, values: reduction.reduceat(values.ravel()[order], starts)


def by_index(axis: int) -> Grouping:
    return lambda reduction, values: reduction.reduce(
        values, axis=tuple(other for other in range(values.ndim) if other != axis)
    )
