"""The values that a quantized output can take."""

from typing import NamedTuple


class Grid(NamedTuple):
    scale: float
    zero_point: int
    minimum: int
    maximum: int

    @property
    def is_8_bit(self) -> bool:
        return self.maximum - self.minimum < 2**8

    @property
    def lowest(self) -> float:
        return (self.minimum - self.zero_point) * self.scale

    @property
    def highest(self) -> float:
        return (self.maximum - self.zero_point) * self.scale
