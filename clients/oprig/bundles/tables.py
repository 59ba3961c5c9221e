"""Writes a flatbuffer's tables and vectors by the numbers of their fields."""

from collections.abc import Sequence
from typing import Any

OFFSET = "UOffsetTRelative"


def table(builder: Any, *fields: tuple[str, Any]) -> int:
    builder.StartObject(len(fields))
    for slot, (kind, value) in enumerate(fields):
        getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
    return int(builder.EndObject())


def vector(builder: Any, tables: Sequence[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())


def aligned(builder: Any, data: bytes, alignment: int) -> int:
    builder.Prep(alignment, len(data))
    return int(builder.CreateByteVector(data))
