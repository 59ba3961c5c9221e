"""Memory that knows its bounds, and which of its bytes hold a value."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.integers import Bytes

MAX_REGION_SIZE = 1 << 30

_BYTE = np.dtype(np.uint8)
_WRITTEN = 0xFF


@dataclass(frozen=True)
class Span:
    """Elements at regular strides from an address. Strides are in bytes, and may be negative."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any] = _BYTE

    @classmethod
    def of_bytes(cls, address: int, length: int) -> "Span":
        return cls(address, (length,), (1,))

    def bounds(self) -> tuple[int, int]:
        """The lowest address touched, and one past the highest."""
        start = end = self.address
        for count, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                start += (count - 1) * stride
            else:
                end += (count - 1) * stride
        return start, end + self.dtype.itemsize

    def may_overlap_itself(self) -> bool:
        extent = self.dtype.itemsize
        for stride, count in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if count > 1 and stride < extent:
                return True
            extent += (count - 1) * stride
        return False

    def overlaps(self, other: "Span") -> bool:
        """Whether the two have a byte in common. Their bounds alone may just interleave."""
        (start, end), (other_start, other_end) = self.bounds(), other.bounds()
        if end <= other_start or other_end <= start:
            return False
        origin = min(start, other_start)
        marks = np.zeros(max(end, other_end) - origin, np.uint8)
        replace(self, address=self.address - origin).view(marks)[...] = ~self.dtype.type(0)
        return bool(replace(other, address=other.address - origin).view(marks).any())

    def addresses_like(self, other: "Span") -> bool:
        """Whether each element of one is at the same bytes as that element of the other."""

        def layout(span: Span) -> tuple[object, ...]:
            steps = [step for step in zip(span.shape, span.strides, strict=True) if step[0] > 1]
            return span.address, span.dtype.itemsize, steps

        return layout(self) == layout(other)

    def view(self, buffer: Bytes) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, buffer.data, self.address, self.strides)


class Region:
    def __init__(self, name: str, data: Bytes, written: Bytes | None) -> None:
        self.name = name
        self.data = data
        # A shadow of `data`, so that one span addresses both. Constants have none.
        self.written = written

    @classmethod
    def constant(cls, name: str, data: bytes) -> "Region":
        return cls(name, np.frombuffer(data, np.uint8), None)

    @classmethod
    def blank(cls, name: str, size: int) -> "Region":
        if size > MAX_REGION_SIZE:
            raise Unsupported(f"{size} bytes of {name}; the limit is {MAX_REGION_SIZE}")
        return cls(name, np.zeros(size, np.uint8), np.zeros(size, np.uint8))

    def check(self, span: Span, what: str) -> None:
        start, end = span.bounds()
        if start < 0 or end > len(self.data):
            raise Fault(
                f"{what} covers bytes {start} to {end} of {self.name}, "
                f"which has {len(self.data)} bytes"
            )

    def read(self, span: Span, what: str) -> NDArray[Any]:
        """A view of the elements, valid until the next write."""
        self.check(span, what)
        if self.written is not None:
            unwritten = ~span.view(self.written)
            if unwritten.any():
                index = np.unravel_index(np.argmax(unwritten != 0), span.shape)
                address = span.address + int(np.dot(index, span.strides))
                raise Fault(f"{what} reads address {address} of {self.name}, which nothing wrote")
        return span.view(self.data)

    def read_bytes(self, address: int, length: int, what: str) -> Bytes:
        return self.read(Span.of_bytes(address, length), what)

    def write_bytes(self, address: int, data: bytes, what: str) -> None:
        self.write(Span.of_bytes(address, len(data)), np.frombuffer(data, np.uint8), what)

    def forget(self) -> None:
        """From now on no byte counts as written."""
        if self.written is not None:
            self.written.fill(0)

    def write(self, span: Span, values: NDArray[Any], what: str) -> None:
        """Stores the low bytes of each value."""
        written = self._writable(span, what)
        span.view(self.data)[...] = values
        span.view(written)[...] = ~span.dtype.type(0)

    def copy_from(self, source: "Region", source_span: Span, span: Span) -> None:
        """Copies bytes. Vela rounds copies up past a tensor's end, so gaps may travel along.

        They stay unwritten at the destination, and fault when something uses them.
        """
        source.check(source_span, "the source")
        written = self._writable(span, "the destination")
        if source is self and not span.addresses_like(source_span) and span.overlaps(source_span):
            raise Unsupported("a destination that overlaps the source")
        if source.written is None:
            span.view(written)[...] = _WRITTEN
        elif source_span.view(source.written).any():
            span.view(written)[...] = source_span.view(source.written)
        else:
            source.read(source_span, "the source")
        span.view(self.data)[...] = source_span.view(source.data)

    def _writable(self, span: Span, what: str) -> Bytes:
        if self.written is None:
            raise Fault(f"{what} writes to address {span.address} of {self.name}")
        self.check(span, what)
        if span.may_overlap_itself():
            raise Unsupported(f"{what} overlaps itself: shape {span.shape}, strides {span.strides}")
        return self.written
