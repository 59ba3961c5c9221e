"""Describes how a tensor is quantized: its scale, zero point and limits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oprig_workers.tensors.arrays import Array


class QuantParams(NamedTuple):
    scale: float
    zero_point: int
    minimum: int
    maximum: int

    @classmethod
    def of_dtype(
        cls, dtype: np.dtype[Any], scale: float = 1.0, zero_point: int = 0
    ) -> "QuantParams":
        return cls(scale, zero_point, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

    def quantize(
        self, values: Array, dtype: np.dtype[Any], in_lsbs: Callable[[Array, float], Array]
    ) -> Array:
        with np.errstate(over="ignore"):
            steps = in_lsbs(values.astype(np.float32), self.scale)
        whole = np.nan_to_num(steps.astype(np.float64)) + self.zero_point
        return np.asarray(whole.clip(self.minimum, self.maximum), dtype)

    def dequantize(self, steps: Array) -> Array:
        centred = (steps.astype(np.int64) - self.zero_point).astype(np.float32)
        return np.asarray(centred * np.float32(self.scale))

    @property
    def is_8_bit(self) -> bool:
        return self.maximum - self.minimum < 2**8

    @property
    def lowest(self) -> float:
        return (self.minimum - self.zero_point) * self.scale

    @property
    def highest(self) -> float:
        return (self.maximum - self.zero_point) * self.scale
