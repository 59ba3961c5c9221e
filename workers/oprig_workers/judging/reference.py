"""What the judge is given for one sample: the device's outputs, and each link's reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid
from oprig_workers.judging.layers import LayerCheck

T = TypeVar("T")


@dataclass(frozen=True)
class Parts:
    """Where the elements of a joined output come from."""

    numbers: Array
    """For each element, an index into `names`."""
    names: list[str]


@dataclass(frozen=True)
class Quantized:
    """An output of a model that was quantized."""

    rewritten: Array
    """Still in floats, after the passes that Arm's quantizer begins with."""
    values: Array
    reach: Array
    """The largest magnitude of each element, on the inputs and the samples that are like them."""
    coarsest_step: float
    """Of any activation in the model."""
    holds_infinity: bool = False
    """The model has an infinite constant, which those passes replace on purpose."""
    parts: Parts | None = None
    settled: Array | None = None
    """`values`, but with the device's 16-bit tables, and each close decision as in floats."""
    is_index: bool = False


@dataclass(frozen=True)
class Reference:
    """What one output should be."""

    original: Array | None = None
    """From the user's model. A program that was compiled elsewhere has none."""
    quantized: Quantized | None = None
    expected: Array | None = None
    """From `expect.outputs`."""
    followed: Sequence[Array] = ()
    """With the device's rounding of each layer. There are several where some were fused away."""
    last_layers: frozenset[str] = frozenset()
    """The keys of the layers whose values it holds."""
    grid: Grid | None = None
    """Where its floats were dequantized."""
    in_steps: Grid | None = None
    """Where its integers are quantized values, so that `qtol` applies to them."""
    exact: bool = False
    """The reference rounds as the device does, so each tolerance is 0 by default."""
    writes: str | None = None
    """The input whose new value this is."""
    waived: bool = False
    """Quantizing lost this write to an input, but the caller gets the same value as a result."""
    rounding: Callable[[], float] = float
    """How far the rounding of floats can move it, where a sum cancels. This is slow."""
    noise: Callable[[], Array] | None = None
    """How far the rounding of floats can move each element. This is slower still."""

    @property
    def plain(self) -> Array | None:
        """From the model that was compiled, as it rounds by itself."""
        return self.quantized.values if self.quantized else self.original

    @property
    def is_overruled(self) -> bool:
        """Whether the job expects something other than what the model gives."""
        given, own = self.expected, self.plain
        return given is not None and (
            own is None or given.dtype != own.dtype or not np.array_equal(given, own)
        )

    @property
    def scale(self) -> float | None:
        """The size of a step, in the output's own unit."""
        return self.grid.scale if self.grid else 1.0 if self.in_steps else None

    def want(self, got: Array) -> Array | None:
        """What these outputs are held to."""
        if self.is_overruled:
            return self.expected
        return _nearest(got, self.followed) if self.followed else self.plain


@dataclass(frozen=True)
class Answers:
    """What a front end knows of one sample."""

    references: list[Reference]
    layers: Sequence[LayerCheck] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Sample:
    inputs: list[Array]
    got: list[Array]
    answers: Answers
    lowered: list[Array] | None = None
    """The outputs of the TOSA graphs, where those compute in integers."""
    tosa_fault: str | None = None
    """Why the TOSA graphs gave none."""
    same_kernels: bool = True
    """Whether the ops on the CPU ran on the same kernels for `got` and for `lowered`."""


def expecting(references: Sequence[Reference], expected: Sequence[Array] | None) -> list[Reference]:
    """`expect.outputs` stands for what is returned. What is written keeps its own reference."""
    if expected is None:
        return list(references)
    returned = [reference for reference in references if reference.writes is None]
    if len(returned) != len(expected):
        returned = [Reference()] * len(expected)
    given = [replace(one, expected=array) for one, array in zip(returned, expected, strict=True)]
    return given + [reference for reference in references if reference.writes]


def on_demand(compute: Callable[[], Sequence[T]], count: int) -> list[Callable[[], T]]:
    """A function for each output's entry. They are computed together, and only if one is wanted."""
    entries = cache(compute)
    return [partial(lambda index: entries()[index], index) for index in range(count)]


def _nearest(got: Array, ways: Sequence[Array]) -> Array:
    """Of the values that unseen roundings may have led to."""
    own = ways[0]
    if len(ways) == 1 or any((way.shape, way.dtype) != (got.shape, got.dtype) for way in ways):
        return own
    if got.dtype.kind in "biuc":
        return np.where(np.any([got == way for way in ways], axis=0), got, own)
    within = np.clip(got, np.min(ways, axis=0), np.max(ways, axis=0))
    return np.asarray(np.where(np.isfinite(within), within, own), own.dtype)
