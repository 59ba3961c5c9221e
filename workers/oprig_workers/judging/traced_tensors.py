"""A traced tensor is the TOSA graph's own tensor for a layer. Its axes may be in any order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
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


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """Holds one tensor that the TOSA graph computed."""

    values: Array
    computed: bool
    """This is false for a copy of another tensor, such as a transposition."""


class Trace:
    """Keeps the integer tensors of one run, by the model's node that each was lowered from."""

    def __init__(self) -> None:
        self._tensors: dict[str, list[TracedTensor]] = defaultdict(list)
        self.cycles: dict[tuple[str, str], int] = {}
        """The compiler estimated these, by node and tensor."""

    def add(self, origins: Iterable[str], tensor: TracedTensor) -> None:
        for origin in origins:
            self._tensors[origin].append(tensor)

    def __contains__(self, origin: str) -> bool:
        return origin in self._tensors

    def like(self, own: Array, origins: Iterable[str]) -> list[TracedTensor]:
        found = (tensor for origin in origins for tensor in self._tensors.get(origin, ()))
        return [t for t in found if (t.values.size, t.values.dtype) == (own.size, own.dtype)]


@dataclass(frozen=True)
class LayerBounds:
    """Says what a correct device may give for one layer, in LSBs, on that device's own inputs."""

    own: Array
    """These are the reference's integers."""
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

    def misses(self, values: Array) -> int:
        return int(((values < self.limits[0]) | (values > self.limits[1])).sum())

    def bias(self, values: Array) -> Bias:
        """Measures their distance from the result before rounding."""
        return Bias.of(values - np.clip(values, *self._widened), self.own, self.qparams)

    def holds_in_some_order(self, values: Array) -> bool:
        low, high, mine = (np.sort(array, axis=None) for array in (*self.limits, values))
        return bool(((low <= mine) & (mine <= high)).all())


def nearest_layout(tensor: Array, own: Array) -> Array:
    """Reshapes the tensor like `own`, with its axes in the order that is most like it."""
    tensor, squeezed = tensor.squeeze(), own.squeeze()
    # In a tensor of mostly zeros, only the largest elements tell the layouts apart.
    extremes = np.argpartition(own, -min(PROBES, own.size), axis=None)[-PROBES:]
    probes = np.concatenate([_random_places(own.size), extremes])
    wanted = own.reshape(-1)[probes].astype(np.int32)
    views = list(_layouts(tensor, squeezed.shape))
    distances = [np.abs(view.flat[probes] - wanted).sum() for view in views]
    near = [
        v for v, d in zip(views, distances, strict=True) if d <= min(distances) + len(probes) / 4
    ]
    if len(near) == 1:
        return near[0].reshape(own.shape)
    wide = own.astype(np.int32)
    return min((view.reshape(own.shape) for view in near), key=lambda v: np.abs(v - wide).sum())


@lru_cache(256)
def _random_places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=PROBES)


def _layouts(tensor: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """A lowering transposes and reshapes, in either order."""
    yield tensor
    if tensor.ndim <= MOST_AXES:
        yield from map(tensor.transpose, list(permutations(range(tensor.ndim)))[1:])
    if len(shape) <= MOST_AXES:
        for order in list(permutations(range(len(shape))))[1:]:
            if (stored := tuple(shape[axis] for axis in order)) != tensor.shape:
                yield tensor.reshape(stored).transpose(np.argsort(order))
