"""A traced tensor is the TOSA graph's own tensor for a layer. Its axes may be in any order.

Every array here has a group of samples along its first axis.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import permutations

import numpy as np

from oprig_workers.judging.bias import Bias
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

# This is in LSBs. PyTorch sums in float32, and a rescale multiplies by a 31-bit fraction.
SUMMING_ERROR = 0.02
# A rescale from 48 bits has a multiplier of only 15 bits, and the reference's sums are float32.
WIDE_ERROR = 2.0**-14
PROBES = 48
MOST_AXES = 6
# The key of the tensors that the CPU hands to a delegate.
FROM_THE_CPU = ""

Pick = Callable[[Array], Array]
"""This takes a few elements of each sample, at the same flat places whatever the shape."""


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """Holds one tensor that the TOSA graph computed."""

    values: Array
    computed: bool
    """This is false for a copy of another tensor, such as a transposition."""


class Trace:
    """Keeps a group's integer tensors, by the model's node that each was lowered from."""

    def __init__(self) -> None:
        self._tensors: dict[str, list[TracedTensor]] = defaultdict(list)
        self.cycles: dict[tuple[str, str], int] = {}
        """The compiler estimated these, by node and tensor."""

    def add(self, origins: Iterable[str], tensor: TracedTensor) -> None:
        for origin in origins:
            self._tensors[origin].append(tensor)

    def __contains__(self, origin: str) -> bool:
        return origin in self._tensors

    def of_samples(self, numbers: Array) -> "Trace":
        part = Trace()
        part.cycles = self.cycles
        for origin, tensors in self._tensors.items():
            part._tensors[origin] = [TracedTensor(t.values[numbers], t.computed) for t in tensors]
        return part

    def like(self, own: Array, origins: Iterable[str]) -> list[TracedTensor]:
        found = (tensor for origin in origins for tensor in self._tensors.get(origin, ()))
        return [t for t in found if (t.values.size, t.values.dtype) == (own.size, own.dtype)]


@dataclass(frozen=True)
class LayerBounds:
    """Says what a correct device may give for one layer, in LSBs, on that device's own inputs."""

    own: Array
    """These are the reference's integers. Like the bounds, they have a flat row for each sample."""
    low: Array
    high: Array
    """The result before rounding lies from `low` to `high`, as the op's definition allows."""
    qparams: QuantParams
    exact: bool
    """The layer is defined to give the nearest integer. Others may be one LSB off."""

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        if self.exact:
            reach = 0.5 + SUMMING_ERROR
            return np.ceil(self.low - reach), np.floor(self.high + reach)
        low, high = self._widened
        return np.rint(low) - 1, np.rint(high) + 1

    @cached_property
    def _widened(self) -> tuple[Array, Array]:
        if self.qparams.is_8_bit:
            return self.low, self.high
        return self.low - WIDE_ERROR * abs(self.low), self.high + WIDE_ERROR * abs(self.high)

    def misses(self, values: Array) -> Array:
        outside = (values < self.limits[0]) | (values > self.limits[1])
        return outside.sum(1) if outside.any() else np.zeros(len(values), np.int64)

    def biases(self, values: Array) -> list[Bias]:
        """Measures their distance from the result before rounding."""
        low, high = self._widened
        nearest = low if low is high else np.minimum(np.maximum(values, low), high)
        return Bias.of_each(values - nearest, self.own, self.qparams)

    def holds_in_some_order(self, values: Array) -> Array:
        low, high, mine = (np.sort(rows(array)) for array in (*self.limits, values))
        return np.asarray(((low <= mine) & (mine <= high)).all(1))


def rows(array: Array) -> Array:
    return array.reshape(len(array), -1)


def lsbs_apart(values: Array, own: Array) -> Array:
    return np.asarray(np.abs(np.subtract(values, own, dtype=np.int32)))


def nearest_of(views: Sequence[Array], allowed: Array, own: Array) -> Array:
    """Gives each sample its row of the view that is most like `own`, of those allowed for it."""
    candidates = np.flatnonzero(allowed.any(1))
    if len(candidates) == 1:
        return rows(views[candidates[0]])
    flat: list[Array] = [rows(views[at]) for at in candidates]
    distances = [lsbs_apart(view, own).sum(1) for view in flat]
    best = np.where(allowed[candidates], distances, np.iinfo(np.int64).max).argmin(0)
    if (best == best[0]).all():
        return flat[int(best[0])]
    return np.stack([flat[at][sample] for sample, at in enumerate(best)])


def nearest_layout(tensor: Array, own: Array) -> Array:
    """Returns a flat row for each sample, with the axes in the order that is most like `own`."""
    views = list(_layouts(tensor.reshape(_squeezed(tensor.shape)), _squeezed(own.shape)))
    flat, near = rows(own), np.ones((len(views), len(own)), bool)
    distances = np.zeros(near.shape)
    for probe in (_anywhere, _at_peaks):
        if len(left := np.flatnonzero(near.any(1))) > 1:
            pick = probe(flat)
            wanted = pick(flat)
            distances[left] += [lsbs_apart(pick(views[at]), wanted).sum(1) for at in left]
            near &= distances <= distances.min(0, where=near, initial=np.inf) + PROBES / 2
    return nearest_of(views, near, flat)


def _anywhere(own: Array) -> Pick:
    places = _random_places(own.shape[1])
    return lambda view: view[:, *np.unravel_index(places, view.shape[1:])]


def _at_peaks(own: Array) -> Pick:
    """In a tensor of mostly zeros, only the largest elements tell the layouts apart."""
    (count, size), parts = own.shape, min(PROBES, own.shape[1])
    length, samples = size // parts, np.arange(count)[:, np.newaxis]
    places = own[:, : parts * length].reshape(count, parts, length).argmax(2)
    places += length * np.arange(parts)
    return lambda view: view[samples, *np.unravel_index(places, view.shape[1:])]


@lru_cache(256)
def _random_places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=PROBES)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[0], *(size for size in shape[1:] if size > 1)


def _layouts(tensor: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """A lowering transposes and reshapes, in either order."""
    yield tensor
    yield from map(tensor.transpose, _other_orders(tensor.ndim))
    for order in _other_orders(len(shape)):
        if (stored := tuple(shape[axis] for axis in order)) != tensor.shape:
            yield tensor.reshape(stored).transpose([*map(order.index, range(len(order)))])


@cache
def _other_orders(rank: int) -> list[tuple[int, ...]]:
    """The samples' axis stays first."""
    orders = permutations(range(1, rank)) if rank - 1 <= MOST_AXES else ()
    return [(0, *order) for order in orders][1:]
