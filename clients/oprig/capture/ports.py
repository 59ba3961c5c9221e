"""Describes a tensor that a model takes or gives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class TensorSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    """This is empty for a dtype that a job cannot hold."""
    dim_order: tuple[int, ...] = ()
    """The axes lie in this order in the program's memory. By default it is their own."""
    is_quantized: bool = False
    """Its integers may stand for floats."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def describe(self, blob: str, *count: int) -> dict[str, Any]:
        return {"blob": blob, "shape": [*count, *self.shape], "dtype": self.dtype}


def scores_in(outputs: Sequence[TensorSpec]) -> int | None:
    """Returns the number of classes, if the first output is a row of scores for each sample."""
    wide = [size for size in outputs[0].shape[1:] if size > 1] if outputs else []
    return wide[0] if len(wide) == 1 else None
