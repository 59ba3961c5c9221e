"""numpy arrays are what workers pass around. These take them to PyTorch and to disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

# PyTorch and numpy (with ml_dtypes) use the same names, but will not convert these between them.
SMALL_FLOATS = {
    "bfloat16": (ml_dtypes.bfloat16, "int16"),
    "float8_e4m3fn": (ml_dtypes.float8_e4m3fn, "int8"),
    "float8_e5m2": (ml_dtypes.float8_e5m2, "int8"),
}
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def numpy_dtype(dtype: torch.dtype | str) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(SMALL_FLOATS[name][0] if name in SMALL_FLOATS else name)


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def to_torch(array: Array) -> torch.Tensor:
    """A copy, in the same memory order."""
    bits = SMALL_FLOATS[array.dtype.name][1] if array.dtype.name in SMALL_FLOATS else array.dtype
    if array.size == 0:
        return torch.empty(array.shape, dtype=torch_dtype(array.dtype))
    tensor = torch.from_numpy(array.view(bits).copy(order="K")).view(torch_dtype(array.dtype))
    # numpy forgets the stride of an axis of length 1, by which PyTorch tells the layouts apart.
    if array.ndim in CHANNELS_LAST:
        other = torch.empty(array.shape, device="meta", memory_format=CHANNELS_LAST[array.ndim])
        if array.strides == tuple(stride * array.itemsize for stride in other.stride()):
            return tensor.as_strided(array.shape, other.stride())
    return tensor


def to_numpy(tensor: torch.Tensor) -> Array:
    """A copy, in C order."""
    dtype = numpy_dtype(tensor.dtype)
    if dtype.name in SMALL_FLOATS:
        tensor = tensor.view(getattr(torch, SMALL_FLOATS[dtype.name][1]))
    return tensor.numpy(force=True).copy().view(dtype)


def savable(array: Array) -> Array:
    """The `.npy` format has no small floats, so they go as float32, which holds them exactly."""
    return array.astype(np.float32) if array.dtype.name in SMALL_FLOATS else array


def save(folder: Path, stem: str, arrays: Sequence[Array | None]) -> None:
    for index, array in enumerate(arrays):
        if array is not None:
            np.save(folder / f"{stem}{index}.npy", savable(array), allow_pickle=False)
