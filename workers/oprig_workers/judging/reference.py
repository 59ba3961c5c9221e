"""For each sample, the judge is given the device's outputs and their references."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

T = TypeVar("T")


@dataclass(frozen=True)
class Parts:
    """Says where the elements of a joined output come from."""

    numbers: Array
    """Each element has an index into `names`."""
    names: list[str]


@dataclass(frozen=True)
class QuantizedOutput:
    """Holds an output of a model that was quantized."""

    rewritten: Array
    """This is the float output after `prepare_pt2e`, whose first passes rewrite the graph."""
    values: Array
    """This is the quantized model's output."""
    abs_max: Array
    """Each element reaches this magnitude, on the inputs and on calibration data like them."""
    coarsest_lsb: float
    """This is the largest scale of any activation in the model."""
    holds_infinity: bool = False
    """The model has an infinite constant, which those passes replace on purpose."""
    parts: Parts | None = None
    adjusted: Array | None = None
    """This is `values` with int16 TABLE ops emulated, and near-ties broken as in floats."""
    is_index: bool = False
    one_unit: bool = False
    """Its channels are known to share a unit, as those of a scaled sigmoid do."""


@dataclass(frozen=True)
class Reference:
    """Says what one output should be."""

    original: Array | None = None
    """The user's model gives this. A program that was compiled elsewhere has none."""
    quantized: QuantizedOutput | None = None
    expected: Array | None = None
    """This comes from `expect.outputs`."""
    layerwise: Sequence[Array] = ()
    """The layer-wise reference gives this. It has several values where layers were fused."""
    last_layers: frozenset[str] = frozenset()
    """The output holds the values of the layers with these keys."""
    qparams: QuantParams | None = None
    """A float output was dequantized with these."""
    in_lsbs: QuantParams | None = None
    """An integer output has these if it holds quantized values, so that `qtol` applies."""
    exact: bool = False
    """The reference rounds as the device does, so each tolerance is 0 by default."""
    writes: str | None = None
    """The output is the new value of this input."""
    unchecked: bool = False
    """`quantized` has the device's own outputs, as there is only a float model to compare with."""
    waived: bool = False
    """Quantizing lost this write to an input, but the caller gets the same value as a result."""
    rounding: Callable[[], float] = float
    """This gives the extra atol that a cancelling sum needs, by default 0. It is slow."""
    noise: Callable[[], Array] | None = None
    """This says how far the rounding of floats can move each element. It is slower still."""

    @property
    def plain(self) -> Array | None:
        """Returns the eager output: the quantized model's if there is one, else the original's."""
        return self.quantized.values if self.quantized else self.original

    @property
    def is_overruled(self) -> bool:
        """This is true if the job expects something other than what the model gives."""
        given, own = self.expected, self.plain
        return given is not None and (
            own is None or given.dtype != own.dtype or not np.array_equal(given, own)
        )

    @property
    def scale(self) -> float | None:
        """Returns the size of one LSB, in the output's own unit."""
        return self.qparams.scale if self.qparams else 1.0 if self.in_lsbs else None

    def want(self, got: Array) -> Array | None:
        """Returns the array that `got` is compared with."""
        if self.is_overruled or self.unchecked:
            return self.expected
        return _nearest(got, self.layerwise) if self.layerwise else self.plain


@dataclass(frozen=True)
class SampleReferences:
    """Holds what a front end knows of one sample."""

    references: list[Reference]
    layers: Sequence[LayerCheck] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Sample:
    inputs: list[Array]
    got: list[Array]
    answers: SampleReferences
    program_outputs: Sequence[Array] = ()
    """The runner gave these, and `got` was read from them."""
    lowered: list[Array] | None = None
    """The TOSA graphs give these outputs, if they compute in integers."""
    tosa_fault: str | None = None
    """This says why the TOSA graphs gave no outputs."""
    same_kernels: bool = True
    """This is true if the CPU's ops ran on the same kernels for `got` and for `lowered`."""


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
    """Returns a function for each entry. All are computed together, when one is first called."""
    entries = cache(compute)
    return [partial(lambda index: entries()[index], index) for index in range(count)]


def _nearest(got: Array, roundings: Sequence[Array]) -> Array:
    """Picks the nearest among the values that fused layers' rounding may have led to."""
    own = roundings[0]
    if len(roundings) == 1 or any(
        (rounding.shape, rounding.dtype) != (got.shape, got.dtype) for rounding in roundings
    ):
        return own
    if got.dtype.kind in "biuc":
        return np.where(np.any([got == rounding for rounding in roundings], axis=0), got, own)
    within = np.clip(got, np.min(roundings, axis=0), np.max(roundings, axis=0))
    return np.asarray(np.where(np.isfinite(within), within, own), own.dtype)
