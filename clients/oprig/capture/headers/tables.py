"""Reads a flatbuffer's tables by the numbers of their fields."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from flatbuffers import table
from flatbuffers.number_types import Int8Flags, Int32Flags, UOffsetTFlags

# What reading a damaged file raises.
DAMAGE = (struct.error, LookupError, TypeError, ValueError)
# The service reads headers too, so their time is bounded whatever the file's size.
MOST_READS = 200_000
# A reader may come by the same bytes a few times.
TIMES_READ, SPARE_BYTES = 8, 2**16

Layout = Mapping[int, "int | Layout | tuple[Layout]"]
"""A field is a vector with elements of this size, a vector of tables, or (in a tuple) a table."""


class TooManyReads(ValueError):
    """A small file can refer to one long vector many times."""


@dataclass
class _Budget:
    reads: float
    size: int

    def spend(self, reads: int = 0, size: int = 0) -> None:
        self.reads, self.size = self.reads - reads, self.size - size
        if self.size < 0:
            raise TooManyReads("its tables refer to the same bytes over and over")
        if self.reads < 0:
            raise TooManyReads(f"its tables have over {MOST_READS:,} entries")


class FlatbufferTable:
    def __init__(self, data: bytes, position: int, budget: _Budget) -> None:
        self._table: Any = table.Table(data, position)
        self._budget = budget

    @classmethod
    def root(cls, data: bytes, most_reads: float = MOST_READS) -> Self:
        budget = _Budget(most_reads, TIMES_READ * len(data) + SPARE_BYTES)
        return cls(data, table.Table(data, 0).Get(UOffsetTFlags, 0), budget)

    def visit(self, layout: Layout) -> None:
        """Raises `TooManyReads` unless reading it all takes time in proportion to the file."""
        for field, inner in layout.items():
            if isinstance(inner, int):
                self._budget.spend(size=inner * self.count(field, inner))
            elif not isinstance(inner, tuple):
                for item in self.items(field):
                    item.visit(inner)
            elif self.has(field):
                self.child(field).visit(inner[0])

    def byte(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, Int8Flags))

    def integer(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, Int32Flags))

    def integers(self, field: int) -> list[int]:
        return [self._table.Get(Int32Flags, at) for at in self._spend(self._vector(field, 4))]

    def text(self, field: int, most: int = 4096) -> bytes:
        """Returns the start of a string, or of a vector of bytes."""
        places = self._vector(field, 1)[:most]
        self._budget.spend(size=len(places))
        return bytes(self._table.Bytes[places.start : places.stop])

    def has(self, field: int) -> bool:
        return bool(self._table.Offset(4 + 2 * field))

    def child(self, field: int) -> "FlatbufferTable":
        return self._at(self._table.Pos + self._table.Offset(4 + 2 * field))

    def item(self, field: int, index: int) -> "FlatbufferTable":
        return self._at(self._vector(field, 4)[index])

    def items(self, field: int) -> Iterator["FlatbufferTable"]:
        return map(self._at, self._spend(self._vector(field, 4)))

    def count(self, field: int, size: int = 4) -> int:
        return len(self._vector(field, size))

    def _at(self, place: int) -> "FlatbufferTable":
        return FlatbufferTable(self._table.Bytes, self._table.Indirect(place), self._budget)

    def _vector(self, field: int, size: int) -> range:
        """Returns the position of each element."""
        if not (offset := self._table.Offset(4 + 2 * field)):
            return range(0)
        start = self._table.Vector(offset)
        if (end := start + size * self._table.VectorLen(offset)) > len(self._table.Bytes):
            raise IndexError(end)
        return range(start, end, size)

    def _spend(self, places: range) -> range:
        self._budget.spend(len(places), 4 * len(places))
        return places
