"""numpy arrays are what workers pass around."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# PyTorch and numpy (with ml_dtypes) use the same names, but will not convert these between them.
SMALL_FLOATS = {
    "bfloat16": (ml_dtypes.bfloat16, "int16"),
    "float8_e4m3fn": (ml_dtypes.float8_e4m3fn, "int8"),
    "float8_e5m2": (ml_dtypes.float8_e5m2, "int8"),
}


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """numpy works the name out in Python each time, which takes longer than a small op."""
    return dtype.name


@cache
def numpy_dtype(dtype: object) -> np.dtype[Any]:
    """Takes a name, or a dtype of PyTorch's."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype(SMALL_FLOATS[name][0] if name in SMALL_FLOATS else name)


def described(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def savable(array: Array) -> Array:
    """The `.npy` format has no small floats, so they go as float32, which holds them exactly."""
    return array.astype(np.float32) if dtype_name(array.dtype) in SMALL_FLOATS else array


def save(folder: Path, stem: str, arrays: Sequence[Array | None]) -> None:
    for index, array in enumerate(arrays):
        if array is not None:
            np.save(folder / f"{stem}{index}.npy", savable(array), allow_pickle=False)
