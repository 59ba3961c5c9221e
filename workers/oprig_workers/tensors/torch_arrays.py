"""Converts numpy arrays to PyTorch's tensors, and back."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from oprig_workers.tensors.arrays import SMALL_FLOATS, Array, dtype_name, numpy_dtype

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype_name(dtype))
    return found


def to_torch(array: Array) -> torch.Tensor:
    """Returns a copy, in the same memory order."""
    name = dtype_name(array.dtype)
    bits = SMALL_FLOATS[name][1] if name in SMALL_FLOATS else array.dtype
    if array.size == 0:
        return torch.empty(array.shape, dtype=torch_dtype(array.dtype))
    tensor = torch.from_numpy(array.view(bits).copy(order="K")).view(torch_dtype(array.dtype))
    # numpy forgets the stride of an axis of length 1, by which PyTorch tells the layouts apart.
    if array.ndim in CHANNELS_LAST:
        strides = _channels_last_strides(array.shape)
        if array.strides == tuple(stride * array.itemsize for stride in strides):
            return tensor.as_strided(array.shape, strides)
    return tensor


@lru_cache(1024)
def _channels_last_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return torch.empty(shape, device="meta", memory_format=CHANNELS_LAST[len(shape)]).stride()


def to_numpy(tensor: torch.Tensor) -> Array:
    """Returns a copy, in C order."""
    dtype = numpy_dtype(tensor.dtype)
    if (name := dtype_name(dtype)) in SMALL_FLOATS:
        tensor = tensor.view(getattr(torch, SMALL_FLOATS[name][1]))
    return tensor.numpy(force=True).copy().view(dtype)


def magnitudes(array: Array) -> Array:
    return np.asarray(np.abs(array if array.dtype.kind == "c" else array.astype(np.float32)))
