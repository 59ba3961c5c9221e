"""Converts numpy arrays to PyTorch's tensors, and back."""

from typing import Any

import numpy as np
import torch

from oprig_workers.tensors.arrays import SMALL_FLOATS, Array, numpy_dtype

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def to_torch(array: Array) -> torch.Tensor:
    """Returns a copy, in the same memory order."""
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
    """Returns a copy, in C order."""
    dtype = numpy_dtype(tensor.dtype)
    if dtype.name in SMALL_FLOATS:
        tensor = tensor.view(getattr(torch, SMALL_FLOATS[dtype.name][1]))
    return tensor.numpy(force=True).copy().view(dtype)


def magnitudes(array: Array) -> Array:
    return np.asarray(np.abs(array if array.dtype.kind == "c" else array.astype(np.float32)))
