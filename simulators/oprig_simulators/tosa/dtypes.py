"""Lists TOSA's element types, and how numpy holds them."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Corrupt

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TosaDType:
    name: str
    bits: int
    """This is the width in a flatbuffer. INT4 and INT48 are held in wider numpy types."""
    dtype: np.dtype[Any]
    is_float: bool = False

    @property
    def minimum(self) -> int:
        # TOSA's int4 is symmetric: it has no -8.
        return -self.maximum if self is INT4 else -self.maximum - 1

    @property
    def maximum(self) -> int:
        return (1 << (self.bits - 1)) - 1

    def __repr__(self) -> str:
        return self.name


BOOL = TosaDType("BOOL", 8, np.dtype(np.bool_))
INT4 = TosaDType("INT4", 4, np.dtype(np.int8))
INT8 = TosaDType("INT8", 8, np.dtype(np.int8))
INT16 = TosaDType("INT16", 16, np.dtype(np.int16))
INT32 = TosaDType("INT32", 32, np.dtype(np.int32))
INT48 = TosaDType("INT48", 48, np.dtype(np.int64))
SHAPE = TosaDType("SHAPE", 64, np.dtype(np.int64))
FP8E4M3 = TosaDType("FP8E4M3", 8, np.dtype(ml_dtypes.float8_e4m3fn), is_float=True)
FP8E5M2 = TosaDType("FP8E5M2", 8, np.dtype(ml_dtypes.float8_e5m2), is_float=True)
FP16 = TosaDType("FP16", 16, np.dtype(np.float16), is_float=True)
BF16 = TosaDType("BF16", 16, np.dtype(ml_dtypes.bfloat16), is_float=True)
FP32 = TosaDType("FP32", 32, np.dtype(np.float32), is_float=True)

INTEGERS = (INT8, INT16, INT32)
FLOATS = (FP16, BF16, FP32)
FP8S = (FP8E4M3, FP8E5M2)
DTYPES = {type_.name: type_ for type_ in (BOOL, INT4, *INTEGERS, INT48, SHAPE, *FP8S, *FLOATS)}


def decode(data: memoryview, type_: TosaDType, count: int) -> Array:
    """Decodes the first `count` elements of serialized data, which may be followed by padding."""
    size = (count * type_.bits + 7) // 8
    if len(data) < size:
        raise Corrupt(f"{count} {type_} values need {size} bytes, but there are {len(data)}")
    raw: Array = np.frombuffer(data, np.uint8, size)
    if type_ is BOOL:
        return raw.astype(BOOL.dtype)
    if type_ is INT4:
        pairs = raw.view(np.int8)
        nibbles: Array = np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).ravel()[:count]
        if np.any(nibbles < INT4.minimum):
            raise Corrupt("INT4 data holds -8, but that type runs from -7 to 7")
        return nibbles
    if type_ is INT48:
        # Fill the upper six bytes, so that shifting down extends the sign.
        words = np.zeros((count, 8), np.uint8)
        words[:, 2:] = raw.reshape(count, 6)
        return words.view(np.int64).ravel() >> 16
    return raw.view(type_.dtype)


def widen(values: Array) -> Array:
    """Copies them to int64 or float64, in which operators calculate before they round once."""
    if values.dtype.kind in "ib":
        return values.astype(np.int64)
    # The step from float32 also quiets signalling NaNs, which fmax and fmin would not ignore.
    return values.astype(np.float32, copy=False).astype(np.float64)
