"""Sums products on BLAS, exactly for integers.

A float with p significant bits holds every integer up to 2^p. If no product exceeds P in
magnitude, no sum of up to 2^p / P of them leaves that range, in any order and with or without
fused multiply-add, so BLAS never rounds. Longer sums are split, and the parts added as integers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oprig_simulators.tosa.checks import error_if, require_fits
from oprig_simulators.tosa.dtypes import (
    BF16,
    FP8E4M3,
    FP8E5M2,
    FP16,
    FP32,
    INT8,
    INT16,
    INT32,
    INT48,
    Array,
    TosaDType,
)
from oprig_simulators.tosa.graph import Node

# Below this many terms a part, adding up the parts costs more than float32 saves.
_SHORTEST_FLOAT32_PART = 128
# Short enough that few sums come within one part of overflowing.
_LONGEST_CHECKED_PART = 256
_CHECKED_AT_ONCE = 4096

ACCUMULATORS = {
    INT8: (INT32,),
    INT16: (INT48,),
    FP8E4M3: (FP16,),
    FP8E5M2: (FP16,),
    FP16: (FP16, FP32),
    BF16: (FP32,),
    FP32: (FP32,),
}


def checked_acc_type(node: Node, allowed: tuple[TosaDType, ...]) -> TosaDType:
    by_name = {type_.name: type_ for type_ in allowed}
    name = node.attributes.acc_type
    error_if(name not in by_name, f"acc_type must be {' or '.join(by_name)}, but is {name}")
    return by_name[name]


@dataclass(frozen=True)
class Accumulation:
    """Says how the dot products of one operator are summed."""

    operand_dtype: type[np.floating[Any]]
    total_dtype: type[np.number[Any]]
    part_length: int
    acc_type: TosaDType
    may_overflow: bool = False
    largest_product: int = 0

    def operand(self, values: Array, zero_point: int) -> Array:
        result = values.astype(self.operand_dtype, order="C")
        if zero_point:
            result -= zero_point
        return result

    def add_matmul(self, total: Array, a: Array, b: Array) -> None:
        """Does `total += a @ b`, for operands of equal rank."""
        for start in range(0, a.shape[-1], self.part_length):
            part = slice(start, start + self.part_length)
            if self.may_overflow:
                self._check_running_sums(total, a[..., part], b[..., part, :])
            total += (a[..., part] @ b[..., part, :]).astype(total.dtype, copy=False)

    def add(self, total: Array, products: Array) -> None:
        """Does `total += products`, for one product each."""
        total += products.astype(total.dtype, copy=False)
        if self.may_overflow and total.size:
            require_fits(total, self.acc_type, "accumulator")

    def _check_running_sums(self, total: Array, a: Array, b: Array) -> None:
        """The specification checks the accumulator after every term, not only the last."""
        headroom = self.acc_type.maximum - a.shape[-1] * self.largest_product
        at_risk = np.argwhere(np.abs(total) > headroom)
        for start in range(0, len(at_risk), _CHECKED_AT_ONCE):
            *batch, row, column = at_risk[start : start + _CHECKED_AT_ONCE].T
            terms = a[(*batch, row)] * b.swapaxes(-1, -2)[(*batch, column)]
            sums = total[(*batch, row, column)][:, None] + terms.astype(np.int64).cumsum(axis=1)
            for extreme in (sums.min(), sums.max()):
                require_fits(extreme, self.acc_type, "accumulator")


def plan(
    a: Array, a_zp: int, b: Array, b_zp: int, *, terms: int, acc_type: TosaDType
) -> Accumulation:
    """Picks the fastest exact way to sum `terms` products of `a - a_zp` and `b - b_zp`."""
    if acc_type.is_float:
        return Accumulation(np.float64, np.float64, terms, acc_type)
    largest_product = _magnitude(a, a_zp) * _magnitude(b, b_zp)
    operand_dtype: type[np.floating[Any]] = np.float32
    part_length = 2**24 // largest_product
    if part_length < min(terms, _SHORTEST_FLOAT32_PART):
        operand_dtype, part_length = np.float64, 2**53 // largest_product
    largest_sum = terms * largest_product
    may_overflow = largest_sum > acc_type.maximum
    return Accumulation(
        operand_dtype=operand_dtype,
        total_dtype=np.int32 if largest_sum <= INT32.maximum else np.int64,
        part_length=min(part_length, _LONGEST_CHECKED_PART) if may_overflow else part_length,
        acc_type=acc_type,
        may_overflow=may_overflow,
        largest_product=largest_product,
    )


def _magnitude(values: Array, zero_point: int) -> int:
    return max(int(values.max()) - zero_point, zero_point - int(values.min()), 1)
