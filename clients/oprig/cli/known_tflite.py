"""Holds the self-test job's subtraction as a `.tflite`, for `oprig doctor --run`."""

from typing import Any

import flatbuffers
import numpy as np

from oprig.bundles.tables import OFFSET, table, vector

VERSION, SUB, SUB_OPTIONS, INT8 = 3, 41, 28, 9
ABSENT = ("Int8", 0)


def known_tflite() -> bytes:
    builder: Any = flatbuffers.Builder()

    def numbers(values: list[Any], dtype: str = "<i4") -> tuple[str, int]:
        return OFFSET, builder.CreateNumpyVector(np.array(values, dtype))

    def tables(*items: int) -> tuple[str, int]:
        return OFFSET, vector(builder, items)

    def tensor(name: str, scale: float) -> int:
        grid = table(builder, ABSENT, ABSENT, numbers([scale], "<f4"), numbers([0], "<i8"))
        named = OFFSET, builder.CreateString(name)
        return table(builder, numbers([1, 2, 3, 4]), ("Int8", INT8), ABSENT, named, (OFFSET, grid))

    tensors = tables(tensor("a", 0.02), tensor("b", 0.01), tensor("difference", 0.03))
    options = ("Uint8", SUB_OPTIONS), (OFFSET, table(builder))
    operator = table(builder, ABSENT, numbers([0, 1]), numbers([2]), *options)
    graph = table(builder, tensors, numbers([0, 1]), numbers([2]), tables(operator))
    codes = tables(table(builder, ("Int8", SUB), ABSENT, ("Int32", 1), ("Int32", SUB)))
    model = table(
        builder, ("Uint32", VERSION), codes, tables(graph), ABSENT, tables(table(builder))
    )
    builder.Finish(model, file_identifier=b"TFL3")
    return bytes(builder.Output())
