"""A slot is a tensor in a program's memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type, scalar_type_enum

from oprig_simulators import Corrupt, Fault, Unsupported
from oprig_workers.programs.program import Port
from oprig_workers.tensors.arrays import Array, numpy_dtype
from oprig_workers.tensors.torch_arrays import torch_dtype

STATIC = schema.TensorShapeDynamism.STATIC


def dtype_of(spec: Any) -> np.dtype[Any]:
    try:
        return numpy_dtype(get_scalar_type(spec.scalar_type))
    except (RuntimeError, TypeError):
        raise Unsupported(f"tensors of the type {spec.scalar_type.name}") from None


def capacity_of(spec: Any) -> int:
    if min(spec.sizes, default=0) < 0 or sorted(spec.dim_order) != list(range(len(spec.sizes))):
        raise Corrupt(f"a tensor has the sizes {spec.sizes} and the dim order {spec.dim_order}")
    return int(math.prod(spec.sizes) * dtype_of(spec).itemsize)


def port_of(spec: Any) -> Port:
    capacity_of(spec)
    dynamic = spec.shape_dynamism != STATIC
    return Port(dtype_of(spec), tuple(spec.sizes), tuple(spec.dim_order), dynamic)


@dataclass(eq=False)
class Slot:
    """Tensors share buffers as the program plans it."""

    spec: Any
    """This is an `executorch.exir.schema.Tensor`. If its shape may change, `sizes` is the bound."""
    buffer: Array
    offset: int
    shape: list[int]
    row: int | None = None
    """This is its index in the program's table of values."""

    def __str__(self) -> str:
        extra = self.spec.extra_tensor_info
        name = extra and extra.fully_qualified_name
        label = f"`{name}`" if name else "a tensor" if self.row is None else f"value {self.row}"
        return f"{label} ({self.dtype}{self.shape})"

    @classmethod
    def in_buffer(cls, spec: Any, buffer: Array, offset: int) -> "Slot":
        if offset + capacity_of(spec) > buffer.size:
            raise Corrupt(f"a tensor of sizes {spec.sizes} lies outside its memory")
        return cls(spec, buffer, offset, list(spec.sizes))

    @classmethod
    def on_its_own(cls, spec: Any) -> "Slot":
        return cls.in_buffer(spec, np.zeros(capacity_of(spec), np.uint8), 0)

    @classmethod
    def of_array(cls, array: Array, *, resizable: bool = False) -> "Slot":
        axes = range(array.ndim)
        by_stride = sorted(axes, key=lambda axis: -array.strides[axis])
        spec = schema.Tensor(
            scalar_type=scalar_type_enum(torch_dtype(array.dtype)),
            storage_offset=0,
            sizes=list(array.shape),
            dim_order=list(axes) if array.flags.c_contiguous else by_stride,
            requires_grad=False,
            layout=0,
            data_buffer_idx=0,
            allocation_info=None,
            shape_dynamism=schema.TensorShapeDynamism.DYNAMIC_BOUND if resizable else STATIC,
        )
        slot = cls.on_its_own(spec)
        slot.array[...] = array
        return slot

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.spec)

    @property
    def resizable(self) -> bool:
        return bool(self.spec.shape_dynamism != STATIC)

    @property
    def raw(self) -> Array:
        """Returns the bytes, as a board's runner reads and writes them."""
        return self.buffer[self.offset : self.offset + math.prod(self.shape) * self.dtype.itemsize]

    @property
    def in_memory_order(self) -> Array:
        """Returns the elements as a delegate sees them, so a channels-last image is NHWC."""
        return self.raw.view(self.dtype).reshape([self.shape[axis] for axis in self.spec.dim_order])

    @property
    def array(self) -> Array:
        """Returns the elements as PyTorch sees them."""
        return self.in_memory_order.transpose(np.argsort(self.spec.dim_order))

    def overlaps(self, other: "Slot") -> bool:
        if self.buffer is not other.buffer:
            return False
        ends = (slot.offset + slot.raw.size for slot in (self, other))
        return bool(max(self.offset, other.offset) < min(ends))

    def resize(self, shape: Sequence[int]) -> None:
        fits = len(shape) == len(self.shape) and math.prod(shape) <= math.prod(self.spec.sizes)
        if list(shape) != self.shape and not (self.resizable and fits):
            raise Fault(f"a tensor of sizes {self.spec.sizes} cannot take the shape {list(shape)}")
        self.shape = list(shape)
