"""Reads a flatbuffer's tables by the numbers of their fields."""

from typing import Any, Self

from flatbuffers import table
from flatbuffers.number_types import Int8Flags, Int32Flags, UOffsetTFlags

# The service reads headers too, and a small file can refer to one long vector many times.
MOST_READS = 200_000


class FlatbufferTable:
    def __init__(self, data: bytes, position: int, reads: list[int]) -> None:
        self._table: Any = table.Table(data, position)
        self._reads = reads

    @classmethod
    def root(cls, data: bytes) -> Self:
        return cls(data, table.Table(data, 0).Get(UOffsetTFlags, 0), [0])

    def byte(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, Int8Flags))

    def integer(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, Int32Flags))

    def integers(self, field: int) -> list[int]:
        return [self._table.Get(Int32Flags, at) for at in self._spend(self._vector(field, 4))]

    def text(self, field: int, most: int = 4096) -> bytes:
        """Returns the start of a string, or of a vector of bytes."""
        places = self._vector(field, 1)[:most]
        return bytes(self._table.Bytes[places.start : places.stop])

    def has(self, field: int) -> bool:
        return bool(self._table.Offset(4 + 2 * field))

    def child(self, field: int) -> "FlatbufferTable":
        return self._at(self._table.Pos + self._table.Offset(4 + 2 * field))

    def item(self, field: int, index: int) -> "FlatbufferTable":
        return self._at(self._vector(field, 4)[index])

    def items(self, field: int) -> list["FlatbufferTable"]:
        return list(map(self._at, self._spend(self._vector(field, 4))))

    def count(self, field: int) -> int:
        return len(self._vector(field, 4))

    def _at(self, place: int) -> "FlatbufferTable":
        return FlatbufferTable(self._table.Bytes, self._table.Indirect(place), self._reads)

    def _vector(self, field: int, size: int) -> range:
        """Returns the position of each element."""
        if not (offset := self._table.Offset(4 + 2 * field)):
            return range(0)
        start = self._table.Vector(offset)
        if (end := start + size * self._table.VectorLen(offset)) > len(self._table.Bytes):
            raise IndexError(end)
        return range(start, end, size)

    def _spend(self, places: range) -> range:
        self._reads[0] += len(places)
        if self._reads[0] > MOST_READS:
            raise ValueError("the header is too large")
        return places
