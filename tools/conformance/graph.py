"""Read a TOSA graph with Arm's own flatbuffer classes, so as to share no misreading with ours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from tosa.DType import DType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from tools.conformance.corpus import Array, raw_bytes

OPERATOR_NAMES: dict[int, str] = {code: name for name, code in vars(Op).items() if name.isupper()}
CONSTANTS = {"CONST", "CONST_SHAPE"}
DTYPES: dict[int, Any] = {
    DType.BOOL: np.bool_,
    DType.INT8: np.int8,
    DType.INT16: np.int16,
    DType.INT32: np.int32,
    DType.INT48: np.int64,
    DType.INT64: np.int64,
    DType.FP32: np.float32,
    DType.FP16: np.float16,
    DType.BF16: ml_dtypes.bfloat16,
    DType.FP8E4M3: ml_dtypes.float8_e4m3fn,
    DType.FP8E5M2: ml_dtypes.float8_e5m2,
}
FLOAT_TYPES = {DType.FP32, DType.FP16, DType.BF16, DType.FP8E4M3, DType.FP8E5M2}


class NoArrayType(Exception):
    """A graph's input or output is not a numpy array of known size."""


@dataclass(frozen=True)
class Spec:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: Array) -> Array:
        return raw_bytes(data).view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Graph:
    tosa: bytes
    inputs: list[Spec]
    outputs: list[Spec]
    operators: frozenset[str]
    has_floats: bool


def read(tosa: bytes) -> Graph:
    block = main_block(tosa)
    tensors = {tensor.Name(): tensor for tensor in vector(block, "Tensors")}
    return Graph(
        tosa,
        inputs=[_spec(tensors[name]) for name in vector(block, "Inputs")],
        outputs=[_spec(tensors[name]) for name in vector(block, "Outputs")],
        operators=operators(tosa),
        has_floats=any(tensor.Type() in FLOAT_TYPES for tensor in tensors.values()),
    )


def operators(tosa: bytes) -> frozenset[str]:
    names = frozenset(
        OPERATOR_NAMES[operator.Op()]
        for region in vector(TosaGraph.GetRootAs(tosa), "Regions")
        for block in vector(region, "Blocks")
        for operator in vector(block, "Operators")
    )
    return names - CONSTANTS


def main_block(tosa: bytes) -> Any:
    return TosaGraph.GetRootAs(tosa).Regions(0).Blocks(0)


def vector(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def _spec(tensor: Any) -> Spec:
    name, shape = tensor.Name().decode(), tuple(vector(tensor, "Shape"))
    if tensor.Type() not in DTYPES or min(shape, default=0) < 0:
        raise NoArrayType(f"{name} has TOSA type {tensor.Type()} and shape {shape}")
    return Spec(name, shape, np.dtype(DTYPES[tensor.Type()]))
