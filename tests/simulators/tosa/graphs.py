"""Builds TOSA flatbuffers with Arm's serializer."""

from dataclasses import dataclass, field

import numpy as np
import tosa_serializer as ts

from oprig_simulators.tosa.dtypes import (
    INT4,
    INT8,
    INT16,
    INT32,
    INT48,
    SHAPE,
    Array,
    Shape,
    TosaDType,
)

_ENUMERATIONS = {
    "acc_type": ts.DType,
    "mode": ts.ResizeMode,
    "nan_mode": ts.NanPropagationMode,
    "rounding_mode": ts.RoundingMode,
}


@dataclass(frozen=True)
class Value:
    type: TosaDType
    array: Array


def value(type_: TosaDType, values) -> Value:
    return Value(type_, np.array(values).astype(type_.dtype))


class Builder:
    """Adds to the newest block. Tensors go by the names that the methods return."""

    def __init__(self, version=(1, 0)):
        major, minor = version
        self._serializer = ts.TosaSerializer(
            "", targetMajor=major, targetMinor=minor, targetPatch=0, targetDraft=minor > 0
        )
        self._count = 0

    @property
    def block(self):
        return self._serializer.currRegion.currBasicBlock

    def start_block(self, name):
        self._serializer.startRegion(name)
        self._serializer.currRegion.addBasicBlock(name)

    def tensor(self, type_, shape):
        name = self._new_name()
        self.block.addTensor(name, list(shape), getattr(ts.DType, type_.name))
        return name

    def input(self, type_, shape):
        name = self.tensor(type_, shape)
        self.block.addInput(name)
        return name

    def const(self, type_, values):
        name, array = self._new_name(), value(type_, values).array
        self._serializer.addConst(list(array.shape), getattr(ts.DType, type_.name), array, name)
        return name

    def operator(self, operator, inputs, outputs, **attributes):
        """Attributes come in the schema's order, with the members of enumerations by name."""
        arguments = [
            getattr(_ENUMERATIONS[name], argument) if name in _ENUMERATIONS else argument
            for name, argument in attributes.items()
        ]
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(getattr(ts.Op, operator), *arguments)
        self._serializer.addOperator(getattr(ts.Op, operator), inputs, outputs, attribute)

    def apply(self, operator, inputs, type_, shape, **attributes):
        output = self.tensor(type_, shape)
        self.operator(operator, inputs, [output], **attributes)
        return output

    def output(self, *names):
        for name in names:
            self.block.addOutput(name)

    def serialize(self) -> bytes:
        return self._serializer.serialize()

    def _new_name(self):
        self._count += 1
        return f"t{self._count}"


@dataclass(frozen=True)
class Call:
    """One operator with its operands."""

    operator: str
    operands: list[Value]
    outputs: list[tuple[TosaDType, Shape]]
    attributes: dict = field(default_factory=dict)


def build(*calls: Call, narrow_int48=False, version=(1, 0)) -> tuple[bytes, list[Array]]:
    """A graph with the calls side by side, and its inputs.

    The reference model passes no INT48 out: `narrow_int48` rescales it by 1 to INT32.
    """
    builder, inputs = Builder(version), []
    for call in calls:
        names = []
        for position, operand in enumerate(call.operands):
            if position < 2 and operand.type not in (INT4, INT48, SHAPE):
                names.append(builder.input(operand.type, operand.array.shape))
                inputs.append(operand.array)
            else:
                names.append(builder.const(operand.type, operand.array))
        outputs = [builder.tensor(type_, shape) for type_, shape in call.outputs]
        builder.operator(call.operator, names, outputs, **call.attributes)
        for name, (type_, shape) in zip(outputs, call.outputs, strict=True):
            narrowed = narrow_int48 and type_ is INT48
            builder.output(_narrow(builder, name, shape) if narrowed else name)
    return builder.serialize(), inputs


def rescale_attributes(**changes):
    return {
        "scale32": True,
        "rounding_mode": "SINGLE_ROUND",
        "per_channel": False,
        "input_unsigned": False,
        "output_unsigned": False,
    } | changes


def _narrow(builder: Builder, name: str, shape: Shape) -> str:
    constants = [(INT16, [4]), (INT8, [2]), (INT48, [0]), (INT32, [0])]
    operands = [name, *(builder.const(*constant) for constant in constants)]
    return builder.apply("RESCALE", operands, INT32, shape, **rescale_attributes(scale32=False))
