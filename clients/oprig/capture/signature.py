"""Turns the arguments of a call into samples, and their outputs into what the model returns."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from oprig.capture.batches import (
    ModelInputs,
    SharedInput,
    bytes_for,
    count_calls,
    dtype_name,
    refuse_nan,
)
from oprig.capture.blobs import is_array, is_torch
from oprig.capture.pixels import Pixels, is_uint8
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError
from oprig.job.dtypes import DTYPES

WHERE = "the call"


class Column(NamedTuple):
    """Holds one input's bytes for all the samples of a call."""

    port: TensorSpec
    data: bytes

    @property
    def sample_bytes(self) -> int:
        return self.port.size * DTYPES[self.port.dtype].size


@dataclass(frozen=True)
class Batch:
    columns: list[Column]
    calls: Fraction
    """The model is called this many times. The last call may be part empty, and is padded."""
    example: Any
    """The outputs are of this argument's kind, and have their samples laid out as it has."""
    port: TensorSpec
    """That argument is for this input."""

    @property
    def count(self) -> int:
        return math.ceil(self.calls)

    def as_given(self, dtype: str, shape: Sequence[int], data: bytes) -> Any:
        """Makes a tensor or an array of one output, which has this shape for each sample."""
        flat, given, own = _flat(self.example, dtype, data), self.example.shape, self.port.shape
        if tuple(given) == own:
            return flat.reshape(tuple(shape))
        if len(given) > len(own) or tuple(shape[:1]) != own[:1]:
            if self.calls != self.count:
                raise CaptureError(
                    f"{WHERE}: an output has the shape {list(shape)}, with no axis for the batch, "
                    f"so give whole batches of {own[0]}"
                )
            return flat.reshape(self.count, *shape)
        rows = flat.reshape(self.count * own[0], *shape[1:])
        return rows[: given[0]] if len(given) == len(own) else rows[0]


class Signature(NamedTuple):
    intake: ModelInputs
    """It arranges a pair of arguments and keywords."""
    nest: Callable[[list[Any]], Any]
    """This puts the results into the model's own structure."""
    pixels: Pixels

    def batch(self, ports: Sequence[TensorSpec], values: Sequence[Any]) -> Batch:
        values = [
            self.pixels.oriented(value, port) if self._is_pixels(value) else value
            for value, port in zip(values, ports, strict=True)
        ]
        given = [pair for pair in zip(values, ports, strict=True) if is_array(pair[0])]
        if not given:
            raise CaptureError(f"{WHERE}: expected tensors or arrays")
        for value, port in given:
            # A vector that is too long or too short would pass for so many rows of a batch.
            if len(value.shape) <= len(port.shape) == 1 < port.size != math.prod(value.shape):
                raise CaptureError(
                    f"{WHERE}: the shape is {list(value.shape)}, but {port.name} is {port}"
                )
        calls = count_calls(values, ports, WHERE)
        pairs = zip(values, ports, strict=True)
        return Batch([self.column(*pair, math.ceil(calls)) for pair in pairs], calls, *given[0])

    def column(self, value: Any, port: TensorSpec, count: int) -> Column:
        value = value.value if isinstance(value, SharedInput) else value
        is_real = "float" in dtype_name(value) or (
            self._is_pixels(value) and self.pixels.normalizes
        )
        if port.is_quantized and is_real:
            port = port._replace(dtype="float32")
        if self._is_pixels(value):
            value = self.pixels.converted(value, port)
        data = bytes_for(port, value, WHERE)
        refuse_nan(data, port, WHERE)
        size = count * Column(port, b"").sample_bytes
        # The first rows fill up the last batch, as zeros could make the model fault.
        return Column(port, (data * math.ceil(size / len(data)))[:size] if data else data)

    def _is_pixels(self, value: Any) -> bool:
        """uint8 stands for floats only if it did so in the job too."""
        return self.pixels.is_used and is_uint8(value)


def _flat(like: Any, dtype: str, data: bytes) -> Any:
    if is_torch(like):
        torch = sys.modules["torch"]
        kind = getattr(torch, dtype)
        flat = torch.frombuffer(bytearray(data), dtype=kind) if data else torch.empty(0, dtype=kind)
        return flat.to(like.device)
    import numpy as np

    return np.frombuffer(bytearray(data), dtype)
