"""Seeded shapes, scales and values for a model of one operator."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tools.conformance.corpus import Array
from tools.conformance.tflite.building import Model, Tensor

_Choice = TypeVar("_Choice")

Shape = list[int]


class Draw(Model):
    """A model whose parts are drawn at random, for activations of one type."""

    def __init__(self, operator: str, dtype: str, seed: int) -> None:
        super().__init__()
        self.operator = operator
        self.dtype = dtype
        self.rng = np.random.default_rng([seed, zlib.crc32(f"{operator} {dtype}".encode())])
        # What sets this model apart, in the words of known.toml.
        self.traits: set[str] = set()
        # The inputs that may not take every value of their type.
        self.ranges: dict[int, tuple[int, int]] = {}

    def note(self, trait: str, holds: bool) -> None:
        if holds:
            self.traits.add(trait)

    def pick(self, *choices: _Choice) -> _Choice:
        return choices[self.rng.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def about(self, low: float, high: float) -> float:
        """Evenly spread over the orders of magnitude."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def shape(self, low_rank: int = 1, high_rank: int = 4) -> Shape:
        rank = self.between(low_rank, high_rank)
        return [self.pick(1, 1, 2), self.between(1, 9), self.between(1, 9), self.depth()][-rank:]

    def image(self, smallest: int = 1) -> Shape:
        height, width = (self.between(smallest, smallest + 12) for _ in range(2))
        return [1, height, width, self.depth()]

    def depth(self) -> int:
        return self.pick(self.between(1, 8), self.between(9, 40), 16)

    def broadcast(self, shape: Shape) -> Shape:
        return self.pick(shape, shape, [self.pick(1, size) for size in shape], shape[-1:], [1])

    def quantization(self, reach: float) -> tuple[float, int]:
        """A scale and zero point for values up to about `reach`. Those of int16 are symmetric."""
        zero_point = self.between(-60, 60) if self.dtype == "int8" else 0
        return reach / np.iinfo(self.dtype).max, zero_point

    def activation(self, shape: Shape, reach: float | None = None) -> Tensor:
        self.note("a batch", len(shape) == 4 and shape[0] > 1)
        return self.input(shape, self.dtype, *self.quantization(reach or self.about(1, 10)))

    def positive(self, shape: Shape) -> Tensor:
        x = self.activation(shape)
        self.ranges[x.index] = x.zero_point + 1, np.iinfo(self.dtype).max
        return x

    def operand(self, shape: Shape, like: Tensor | None = None) -> Tensor:
        """An input or a constant, with the quantization of `like` if that is given."""
        grid = (like.scale, like.zero_point) if like else self.quantization(self.about(1, 10))
        if self.pick(True, False):
            return self.input(shape, self.dtype, *grid)
        return self.constant(self.values(shape, self.dtype), self.dtype, *grid)

    def result(self, shape: Sequence[int], reach: float) -> Tensor:
        return self.tensor(shape, self.dtype, *self.quantization(reach * self.about(0.6, 1.5)))

    def like(self, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.scale, x.zero_point)

    def fused_activation(self) -> int:
        """None, RELU, RELU_N1_TO_1 or RELU6."""
        return self.pick(0, 0, 0, 1, 2, 3)

    def values(self, shape: Sequence[int], dtype: str) -> Array:
        low, high = _limits(dtype)
        return self.rng.integers(low, high + 1, shape).astype(dtype)

    def samples(self) -> list[list[Array]]:
        """Inputs from the whole range, from near the zero point, and from the edges."""

        def sample(x: Tensor, kind: str) -> Array:
            low, high = self.ranges.get(x.index) or _limits(x.dtype)
            values = self.rng.integers(low, high + 1, x.shape)
            if kind == "small" and x.scale is not None:
                values = x.zero_point + (values - x.zero_point) // 8
            elif kind == "edges":
                values = self.rng.choice([low, low + 1, x.zero_point, high - 1, high], x.shape)
            return np.asarray(np.clip(values, low, high), x.dtype)

        return [[sample(x, kind) for x in self.inputs] for kind in ("whole", "small", "edges")]


Operator = Callable[[Draw], Tensor | Sequence[Tensor]]
"""Adds the operator that the draw names, and gives its outputs."""


def reach_of(x: Tensor) -> float:
    assert isinstance(x.scale, float)
    return x.scale * np.iinfo(x.dtype).max


def _limits(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
