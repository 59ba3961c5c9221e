"""The tensors that a `.pte` takes and gives, read without ExecuTorch. See its program.fbs."""

import struct
from typing import Any, NamedTuple

from flatbuffers.number_types import Int8Flags, Int32Flags, UOffsetTFlags
from flatbuffers.table import Table

# Where each field is in its table's vtable.
PROGRAM_PLANS = 6
PLAN_NAME, PLAN_VALUES, PLAN_INPUTS, PLAN_OUTPUTS = 4, 8, 10, 12
VALUE_KIND, VALUE_BODY = 4, 6
TENSOR_SCALAR_TYPE, TENSOR_SIZES = 4, 8

KIND_TENSOR = 5
SCALAR_TYPES = dict(
    enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
) | {11: "bool", 15: "bfloat16"}


class Signature(NamedTuple):
    """The dtype of each tensor, or None for a rarer one."""

    inputs: list[str | None]
    outputs: list[str | None]
    input_shapes: list[tuple[int, ...]]


def read_signature(pte: bytes) -> Signature:
    """That of `forward`. Empty for a damaged program: the worker says what is wrong with it."""
    try:
        program = Table(pte, Table(pte, 0).Get(UOffsetTFlags, 0))
        plans = [_table(program, at) for at in _vector(program, PROGRAM_PLANS)]
        for plan in plans:
            name = plan.String(plan.Pos + plan.Offset(PLAN_NAME))
            if len(plans) == 1 or name == b"forward":
                inputs, outputs = _tensors(plan, PLAN_INPUTS), _tensors(plan, PLAN_OUTPUTS)
                return Signature(_dtypes(inputs), _dtypes(outputs), list(map(_shape, inputs)))
    except (struct.error, IndexError, TypeError):
        pass
    return Signature([], [], [])


def _tensors(plan: Any, field: int) -> list[Any]:
    places = _vector(plan, PLAN_VALUES)
    values = [_table(plan, places[plan.Get(Int32Flags, at)]) for at in _vector(plan, field)]
    return [
        _table(value, value.Pos + value.Offset(VALUE_BODY))
        for value in values
        if value.GetSlot(VALUE_KIND, 0, Int8Flags) == KIND_TENSOR
    ]


def _dtypes(tensors: list[Any]) -> list[str | None]:
    return [SCALAR_TYPES.get(t.GetSlot(TENSOR_SCALAR_TYPE, 0, Int8Flags)) for t in tensors]


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.Get(Int32Flags, at) for at in _vector(tensor, TENSOR_SIZES))


def _vector(table: Any, field: int) -> range:
    """Where each four-byte element is."""
    if not (offset := table.Offset(field)):
        return range(0)
    start = table.Vector(offset)
    end = start + 4 * table.VectorLen(offset)
    if end > len(table.Bytes):
        raise IndexError(end)
    return range(start, end, 4)


def _table(parent: Any, at: int) -> Any:
    return Table(parent.Bytes, parent.Indirect(at))
