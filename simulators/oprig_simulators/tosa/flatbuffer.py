"""Reads flatbuffer tables, and checks every offset.

The generated readers trust their input: in a damaged file they wrap around on negative offsets
and loop over lengths that the file cannot hold.
"""

import struct
from collections.abc import Sequence
from itertools import count

from oprig_simulators.errors import Corrupt

_INT32 = struct.Struct("<i")
_UINT8 = struct.Struct("<B")
_UINT16 = struct.Struct("<H")
_UINT32 = struct.Struct("<I")
_UINT64 = struct.Struct("<Q")


class Buffer:
    """Holds the bytes of one flatbuffer."""

    def __init__(self, blob: bytes) -> None:
        self.whole = memoryview(blob)
        self._strings: dict[int, str] = {}
        # Offsets may alias, so a small file can describe a vast tree. A sound one has each byte
        # read about once.
        self._allowance = 4 * len(blob)

    def root(self) -> "Table":
        return Table(self, self.follow(0))

    def span(self, start: int, size: int) -> memoryview:
        if start < 0 or start + size > len(self.whole):
            raise Corrupt(
                f"the flatbuffer is cut short or damaged: it has {len(self.whole)} bytes, "
                f"and refers to {size} at offset {start}"
            )
        return self.whole[start : start + size]

    def number(self, layout: struct.Struct, position: int) -> int:
        value: int = layout.unpack(self.span(position, layout.size))[0]
        return value

    def follow(self, position: int) -> int:
        return position + self.number(_UINT32, position)

    def vector(self, position: int, item_size: int) -> memoryview:
        items = self.span(position + 4, self.number(_UINT32, position) * item_size)
        self._allowance -= len(items)
        if self._allowance < 0:
            raise Corrupt("the flatbuffer is damaged: its vectors overlap")
        return items

    def string(self, position: int) -> str:
        if position not in self._strings:
            text = self.vector(position, 1)
            if self.number(_UINT8, position + 4 + len(text)) != 0:
                raise Corrupt(f"the flatbuffer is damaged: the string at {position} has no end")
            self._strings[position] = str(text, "utf-8", "backslashreplace")
        return self._strings[position]


class Table:
    """Reads one table. Fields are numbered as in the schema, and an absent one is zero or empty."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self._position = position
        vtable = position - buffer.number(_INT32, position)
        size = buffer.number(_UINT16, vtable)
        if size < 4 or size % 2:
            raise Corrupt(f"the flatbuffer is damaged: there is no table at {position}")
        self._field_offsets = buffer.span(vtable + 4, size - 4)

    def int32(self, field: int, default: int = 0) -> int:
        return self._number(_INT32, field, default)

    def uint8(self, field: int) -> int:
        return self._number(_UINT8, field)

    def uint32(self, field: int) -> int:
        return self._number(_UINT32, field)

    def uint64(self, field: int) -> int:
        return self._number(_UINT64, field)

    def flag(self, field: int) -> bool:
        return self.uint8(field) != 0

    def string(self, field: int) -> str:
        target = self._target(field)
        return "" if target is None else self._buffer.string(target)

    def table(self, field: int) -> "Table | None":
        target = self._target(field)
        return None if target is None else Table(self._buffer, target)

    def data(self, field: int) -> memoryview:
        return self._vector(field, 1)

    def int32s(self, field: int) -> tuple[int, ...]:
        return tuple(value for (value,) in _INT32.iter_unpack(self._vector(field, 4)))

    def strings(self, field: int) -> list[str]:
        return [self._buffer.string(target) for target in self._targets(field)]

    def tables(self, field: int) -> "list[Table]":
        return [Table(self._buffer, target) for target in self._targets(field)]

    def with_strings(self, field: int, texts: Sequence[str]) -> bytes:
        """Returns the whole flatbuffer, with these in a field that is present.

        Offsets point forwards, so the new vector can be appended.
        """
        position = self._locate(field)
        assert position is not None
        blob = bytearray(self._buffer.whole)
        blob += bytes(-len(blob) % 4)
        vector = len(blob)
        _UINT32.pack_into(blob, position, vector - position)
        blob += _UINT32.pack(len(texts)) + bytes(4 * len(texts))
        for slot, text in zip(count(vector + 4, 4), map(str.encode, texts)):
            _UINT32.pack_into(blob, slot, len(blob) - slot)
            blob += _UINT32.pack(len(text)) + text + bytes(4 - len(text) % 4)
        return bytes(blob)

    def has_fields_from(self, field: int) -> bool:
        return any(self._field_offsets[2 * field :])

    def _locate(self, field: int) -> int | None:
        if 2 * field >= len(self._field_offsets):
            return None
        offset: int = _UINT16.unpack_from(self._field_offsets, 2 * field)[0]
        return self._position + offset if offset else None

    def _number(self, layout: struct.Struct, field: int, default: int = 0) -> int:
        position = self._locate(field)
        return default if position is None else self._buffer.number(layout, position)

    def _target(self, field: int) -> int | None:
        position = self._locate(field)
        return None if position is None else self._buffer.follow(position)

    def _vector(self, field: int, item_size: int) -> memoryview:
        target = self._target(field)
        return memoryview(b"") if target is None else self._buffer.vector(target, item_size)

    def _targets(self, field: int) -> list[int]:
        vector = self._target(field)
        if vector is None:
            return []
        offsets = _UINT32.iter_unpack(self._buffer.vector(vector, 4))
        return [vector + 4 + 4 * index + offset for index, (offset,) in enumerate(offsets)]
