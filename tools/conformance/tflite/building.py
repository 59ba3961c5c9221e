"""Makes a .tflite from tensors and operators, with no converter.

model = Model()
x = model.input([1, 8], "int8", scale=0.1)
y = model.op("ADD", [x, x], model.tensor([1, 8], "int8", 0.2), "AddOptions")
data = model.serialize([y])
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated
from numpy.typing import ArrayLike

schema: Any = schema_py_generated

Scales = float | Sequence[float] | None

_SCHEMA_VERSION = 3
# Where the one-byte code of the first schema no longer holds an operator's number.
_LAST_SHORT_CODE = 127
_BUFFER_ALIGNMENT = 16


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    dtype: str
    scale: Scales
    zero_point: int


class _AlignedBuffer:
    """Kernels read constants in place, and the schema's own class aligns them to four bytes."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, len(self.data))
        data = builder.CreateByteVector(self.data) if self.data else None
        schema.BufferStart(builder)
        if data is not None:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


class Model:
    """A model of one subgraph."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._codes: list[tuple[str, str | None]] = []
        self._buffers = [_AlignedBuffer()]

    def tensor(
        self,
        shape: Sequence[int],
        dtype: str,
        scale: Scales = None,
        zero_point: int = 0,
        *,
        axis: int = 0,
        name: str | None = None,
        variable: bool = False,
    ) -> Tensor:
        """An operator's result, or with `variable` its state. Several scales go along `axis`."""
        tensor = Tensor(len(self._tensors), tuple(map(int, shape)), dtype, scale, int(zero_point))
        entry = schema.TensorT()
        entry.name = name or f"t{tensor.index}"
        entry.shape = list(tensor.shape)
        entry.type = getattr(schema.TensorType, dtype.upper())
        entry.isVariable = variable
        if scale is not None:
            entry.quantization = schema.QuantizationParametersT()
            entry.quantization.scale = np.array(scale, np.float32, ndmin=1)
            entry.quantization.zeroPoint = np.full(np.size(scale), zero_point, np.int64)
            entry.quantization.quantizedDimension = axis
        self._tensors.append(entry)
        return tensor

    def input(
        self,
        shape: Sequence[int],
        dtype: str,
        scale: Scales = None,
        zero_point: int = 0,
        *,
        name: str | None = None,
    ) -> Tensor:
        self.inputs.append(self.tensor(shape, dtype, scale, zero_point, name=name))
        return self.inputs[-1]

    def constant(
        self,
        values: ArrayLike,
        dtype: str = "int32",
        scale: Scales = None,
        zero_point: int = 0,
        *,
        axis: int = 0,
    ) -> Tensor:
        array = np.asarray(values, dtype)
        tensor = self.tensor(array.shape, dtype, scale, zero_point, axis=axis)
        self._tensors[-1].buffer = len(self._buffers)
        self._buffers.append(_AlignedBuffer(array.tobytes()))
        return tensor

    def op(
        self,
        name: str,
        inputs: Sequence[Tensor | None],
        outputs: Tensor | Sequence[Tensor],
        options: str | None = None,
        *,
        custom: str | None = None,
        intermediates: Sequence[Tensor] = (),
        **fields: Any,
    ) -> Tensor:
        """Adds an operator such as "CONV_2D", and gives its first output.

        `options` names a table of the schema, such as "Conv2DOptions", and `fields` fill it in
        by the names of the schema's Python classes, such as `strideW`. None is an absent input.
        """
        results = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        if (name, custom) not in self._codes:
            self._codes.append((name, custom))
        operator = schema.OperatorT()
        operator.opcodeIndex = self._codes.index((name, custom))
        operator.inputs = [-1 if tensor is None else tensor.index for tensor in inputs]
        operator.outputs = [tensor.index for tensor in results]
        operator.intermediates = [tensor.index for tensor in intermediates] or None
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")(**fields)
        self._operators.append(operator)
        return results[0]

    def effect(self, name: str, inputs: Sequence[Tensor], *options: str, **fields: Any) -> None:
        """Adds an operator that has no output."""
        self.op(name, inputs, inputs[:1] or self.tensor([0], "int8"), *options, **fields)
        self._operators[-1].outputs = []

    def serialize(self, outputs: Sequence[Tensor]) -> bytes:
        subgraph = schema.SubGraphT()
        subgraph.name = "main"
        subgraph.tensors = self._tensors
        subgraph.operators = self._operators
        subgraph.inputs = [tensor.index for tensor in self.inputs]
        subgraph.outputs = [tensor.index for tensor in outputs]
        model = schema.ModelT()
        model.version = _SCHEMA_VERSION
        model.operatorCodes = [_operator_code(*code) for code in self._codes]
        model.subgraphs = [subgraph]
        model.buffers = self._buffers
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _operator_code(name: str, custom: str | None) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, name)
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_SHORT_CODE)
    code.customCode = custom
    return code
