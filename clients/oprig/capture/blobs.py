"""Describes PyTorch tensors and numpy arrays for a job, and sets their bytes aside as blobs."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oprig.capture.array_files import Flat, fitted
from oprig.capture.mapping import Blob, digest_of
from oprig.errors import CaptureError
from oprig.job.dtypes import read_dtype
from oprig.job.tensor import SOURCES, Tensor


class Blobs(dict[str, Blob]):
    """Keeps bytes by their SHA-256."""

    def add(self, data: Blob) -> str:
        digest = digest_of(data)
        self.setdefault(digest, data)
        return digest

    def tensor(self, value: Any, what: str) -> dict[str, Any]:
        """`what` names the tensor in a message."""
        if isinstance(value, Tensor):
            return value.to_json()
        try:
            dtype = read_dtype(getattr(value.dtype, "name", value.dtype))
        except ValueError:
            raise CaptureError(f"{what} is {value.dtype}, which a job cannot hold") from None
        fields = {
            "blob": self.add(bytes_of(value, what)),
            "shape": list(value.shape),
            "dtype": dtype,
        }
        return fields | ({"layout": "channels_last"} if is_channels_last(value) else {})

    def tensors_in(self, nested: Any, what: str, dtypes: Sequence[str | None]) -> list[Any]:
        """Describes each tensor of a nested value. One in a job's own notation stays as it is.

        `dtypes` are those that the program has in their places.
        """
        found = [leaf for leaf in leaves(nested) if is_array(leaf) or is_described(leaf)]
        wanted = dtypes if len(dtypes) == len(found) else [None] * len(found)
        return [
            leaf if is_described(leaf) else self.tensor(fitted(leaf, dtype, what), what)
            for leaf, dtype in zip(found, wanted, strict=True)
        ]

    def with_outputs(self, fields: dict[str, Any], dtypes: Sequence[str | None]) -> dict[str, Any]:
        """Describes the arrays that a job's fields give as its expected outputs."""
        expect = fields.get("expect")
        if not isinstance(expect, Mapping) or expect.get("outputs") is None:
            return fields
        outputs = self.tensors_in(expect["outputs"], "an output", dtypes)
        return fields | {"expect": {**expect, "outputs": outputs}}


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, Mapping | list | tuple) and not is_described(nested):
        for item in nested.values() if isinstance(nested, Mapping) else nested:
            yield from leaves(item)
    else:
        yield nested


def named_tensors(nested: Any, name: str | None = None) -> Flat:
    """Lists the tensors of a nested value, in order. Those of a dict are named by their keys."""
    if isinstance(nested, Flat):
        return nested
    if is_array(nested) or is_described(nested):
        return Flat([nested], [name])
    if isinstance(nested, Mapping):
        return Flat.join([named_tensors(item, str(key)) for key, item in nested.items()])
    return (
        Flat.join(list(map(named_tensors, nested))) if isinstance(nested, list | tuple) else Flat()
    )


def is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, Tensor)


def is_channels_last(value: Any) -> bool:
    """Strides count even where a dimension is 1 long: export tells the layouts apart by them."""
    if not is_torch(value) or value.ndim not in (4, 5):
        return False
    return bool(value.dim_order() == (0, *range(2, value.ndim), 1))


def is_described(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return isinstance(value, Tensor)
    return any(source in value for source in SOURCES) and not any(map(is_array, value.values()))


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def bytes_of(value: Any, what: str) -> bytes:
    """Returns the elements little-endian, and in C order."""
    return _torch_bytes(value, what) if is_torch(value) else _numpy_bytes(value)


def _torch_bytes(tensor: Any, what: str) -> bytes:
    torch = sys.modules["torch"]
    if tensor.is_meta or tensor.layout != torch.strided:
        kind = "on the meta device" if tensor.is_meta else tensor.layout
        raise CaptureError(f"{what} is {kind}, but a job needs a plain array of values")
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach())
    # As bytes, since numpy has no bfloat16.
    return bytes(flat.view(torch.uint8).numpy()) if flat.numel() else b""


def _numpy_bytes(array: Any) -> bytes:
    return bytes(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
