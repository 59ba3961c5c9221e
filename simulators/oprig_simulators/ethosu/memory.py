"""This memory knows its bounds, and which of its bytes hold a value."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import MemoryFault, Unsupported
from oprig_simulators.ethosu.integers import Bytes, round_up

MAX_REGION_SIZE = 1 << 30

_BYTE = np.dtype(np.uint8)
_ALIGNMENT = 16

# The flags of a byte. A fixed one is a copy of a constant, and so the same for every sample.
WRITTEN, _FIXED = 1, 2


class Span(NamedTuple):
    """A span has elements at regular strides from an address. Strides are signed bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any] = _BYTE

    @classmethod
    def of_bytes(cls, address: int, length: int) -> "Span":
        return cls(address, (length,), (1,))

    def bounds(self) -> tuple[int, int]:
        """Returns the lowest address touched, and one past the highest."""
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
        """Says whether the two have a byte in common. Their bounds alone may just interleave."""
        (start, end), (other_start, other_end) = self.bounds(), other.bounds()
        if end <= other_start or other_end <= start:
            return False
        origin = min(start, other_start)
        marks = np.zeros(max(end, other_end) - origin, np.uint8)
        self._replace(address=self.address - origin).view(marks)[...] = ~self.dtype.type(0)
        return bool(other._replace(address=other.address - origin).view(marks).any())

    def addresses_like(self, other: "Span") -> bool:
        """Says whether each element of one is at the same bytes as that element of the other."""

        def layout(span: Span) -> tuple[object, ...]:
            steps = [step for step in zip(span.shape, span.strides, strict=True) if step[0] > 1]
            return span.address, span.dtype.itemsize, steps

        return layout(self) == layout(other)

    def in_each_byte(self, flags: int) -> int:
        """Returns an element that has these flags in all of its bytes."""
        return int.from_bytes(bytes([flags]) * self.dtype.itemsize)

    def view(self, buffer: Bytes) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, buffer.data, self.address, self.strides)


class Region:
    def __init__(self, name: str, data: Bytes, flags: Bytes | None) -> None:
        self.name = name
        self.data = data
        # A shadow of `data`, so that one span addresses both. Constants have none.
        self.flags = flags
        # Nothing from here on is written. Memory that is never touched costs nothing.
        self._reach = 0
        # Steps work on these: a row for each sample. A lone sample's row is `data` itself.
        self._rows = data[np.newaxis]

    @classmethod
    def constant(cls, name: str, data: bytes) -> "Region":
        return cls(name, np.frombuffer(data, np.uint8), None)

    @classmethod
    def blank(cls, name: str, size: int) -> "Region":
        if size > MAX_REGION_SIZE:
            raise Unsupported(f"{size} bytes of {name}; the limit is {MAX_REGION_SIZE}")
        return cls(name, np.zeros(size, np.uint8), np.zeros(size, np.uint8))

    @property
    def in_use(self) -> Bytes:
        """Returns the bytes that a program can depend on."""
        return self.data

    @property
    def samples(self) -> int:
        return len(self._rows)

    def hold_samples(self, count: int) -> None:
        """Gives each of so many samples bytes of its own. They share the flags."""
        if count == 1 or self.flags is None:
            self._rows = self.data[np.newaxis]
        elif count != self.samples:
            self._rows = np.zeros((count, round_up(len(self.data), _ALIGNMENT)), np.uint8)

    def each(self, span: Span) -> NDArray[Any]:
        """Returns a view of a span that has been checked, with the samples along a first axis."""
        rows = self._rows
        shape, strides = (len(rows), *span.shape), (rows.strides[0], *span.strides)
        return np.ndarray(shape, span.dtype, rows.data, span.address, strides)

    def check(self, span: Span, what: str) -> None:
        """Comes before any use of the span's bytes or flags."""
        start, end = span.bounds()
        if start < 0 or end > len(self.data):
            raise MemoryFault(
                f"{what} covers bytes {start} to {end} of {self.name}, "
                f"which has {len(self.data)} bytes"
            )

    def read(self, span: Span, what: str) -> NDArray[Any]:
        """Returns a view of the elements, all of which must have been written."""
        self.check(span, what)
        if self.flags is not None and not self._all_have(WRITTEN, span):
            wanted = span.in_each_byte(WRITTEN)
            index = np.unravel_index(
                np.argmax(span.view(self.flags) & wanted != wanted), span.shape
            )
            address = span.address + int(np.dot(index, span.strides))
            raise MemoryFault(f"{what} reads address {address} of {self.name}, which nothing wrote")
        return span.view(self.data)

    def read_bytes(self, address: int, length: int, what: str) -> Bytes:
        """Returns a copy of the bytes of one sample after another."""
        self.read(span := Span.of_bytes(address, length), what)
        return self.each(span).flatten()

    def is_fixed(self, span: Span) -> bool:
        return self._all_have(_FIXED, span)

    def claim(self, span: Span, what: str) -> None:
        """The caller is to fill the span. Its bytes now count as written."""
        self._writable(span, what)[...] = span.in_each_byte(WRITTEN)

    def write_bytes(self, address: int, data: bytes, what: str) -> None:
        """`data` has the bytes of one sample after another."""
        rows = np.frombuffer(data, np.uint8).reshape(self.samples, len(data) // self.samples)
        self.claim(span := Span.of_bytes(address, rows.shape[1]), what)
        self.each(span)[...] = rows

    def claim_copy(self, source: "Region", source_span: Span, span: Span) -> None:
        """The caller is to copy the bytes. Vela rounds copies up past a tensor's end.

        So gaps may travel along. They stay unwritten, and fault when something uses them.
        """
        source.check(source_span, "the source")
        flags = self._writable(span, "the destination")
        if source is self and not span.addresses_like(source_span) and span.overlaps(source_span):
            raise Unsupported("a destination that overlaps the source")
        if source.flags is None:
            flags[...] = WRITTEN | _FIXED
        elif source_span.view(source.flags).any():
            flags[...] = source_span.view(source.flags)
        else:
            source.read(source_span, "the source")

    def written(self) -> bytes:
        """Returns a bit for each byte, up to the last that holds a value."""
        assert self.flags is not None
        return np.packbits(self.flags[: self._reach]).tobytes()

    def set_written(self, written: bytes) -> None:
        assert self.flags is not None
        self.forget()
        self._reach = min(8 * len(written), len(self.flags))
        bits = np.frombuffer(written, np.uint8)
        self.flags[: self._reach] = np.unpackbits(bits, count=self._reach)

    def forget(self) -> None:
        """From now on no byte counts as written."""
        assert self.flags is not None
        self.flags[: self._reach] = 0
        self._reach = 0

    def flags_to_set(self, span: Span) -> NDArray[Any]:
        assert self.flags is not None
        self._reach = max(self._reach, span.bounds()[1])
        return span.view(self.flags)

    def _all_have(self, flag: int, span: Span) -> bool:
        if self.flags is None:
            return True
        wanted = span.in_each_byte(flag)
        return int(np.bitwise_and.reduce(span.view(self.flags), axis=None)) & wanted == wanted

    def _writable(self, span: Span, what: str) -> NDArray[Any]:
        if self.flags is None:
            raise MemoryFault(f"{what} writes to address {span.address} of {self.name}")
        self.check(span, what)
        if span.may_overlap_itself():
            raise Unsupported(f"{what} overlaps itself: shape {span.shape}, strides {span.strides}")
        return self.flags_to_set(span)
