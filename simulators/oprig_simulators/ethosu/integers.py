"""Holds fixed-width integers in int64 arrays."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_Integers = TypeVar("_Integers", int, Values)


def sign_extend(value: _Integers, bits: int) -> _Integers:
    """Reads the low `bits` bits as two's complement."""
    sign = 1 << (bits - 1)
    return ((value & (2 * sign - 1)) ^ sign) - sign


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return divide_up(value, multiple) * multiple
