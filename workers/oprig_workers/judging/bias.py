"""Rounding goes both ways, so an error that is steadily to one side is a fault."""

from typing import NamedTuple

import numpy as np

from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.tensors.arrays import Array

# Rounding moves no value by over half an LSB, so a mean error beyond this is no rounding.
MOST_BIAS = 0.75
FEWEST_VALUES = 4


class Bias(NamedTuple):
    """Sums the errors of one tensor, in LSBs, over any number of samples."""

    total: float = 0.0
    counted: int = 0
    size: int = 0
    """This includes the values that are not counted."""

    @classmethod
    def of(cls, errors: Array, codes: Array, qparams: QuantParams) -> "Bias":
        return cls.of_each(errors.reshape(1, -1), codes.reshape(1, -1), qparams)[0]

    @classmethod
    def of_each(cls, errors: Array, codes: Array, qparams: QuantParams) -> list["Bias"]:
        """Takes a row for each sample."""
        # A clamp hides a bias at the ends of the range, and a ReLU hides it at zero.
        free = (codes > qparams.minimum) & (codes < qparams.maximum) & (codes != qparams.zero_point)
        totals = (errors * free).sum(1).tolist()
        counts = map(np.count_nonzero, free)
        return [
            cls(total, int(count), free.shape[1])
            for total, count in zip(totals, counts, strict=True)
        ]

    def join(self, other: "Bias") -> "Bias":
        return Bias(self.total + other.total, self.counted + other.counted, self.size + other.size)

    def mean_error(self, fewest: int = FEWEST_VALUES) -> float:
        """Returns the mean error, or 0 where rounding or chance accounts for it.

        A tensor with under `FEWEST_VALUES` is judged on all that it has, down to `fewest`.
        """
        enough = self.counted >= max(fewest, min(self.size, FEWEST_VALUES))
        mean = self.total / self.counted if enough else 0.0
        return mean if abs(mean) > MOST_BIAS else 0.0


def off_by(mean_error: float) -> str:
    return f"off by a steady {round(mean_error, 1):+g} LSB"
