"""Holds a TOSA graph in memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oprig_simulators.errors import Fault
from oprig_simulators.tosa.dtypes import INT4, INT48, Array, Shape, TosaDType


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """Declares a tensor. A shape value is a tensor of rank 1 and type SHAPE."""

    name: str
    shape: Shape
    type: TosaDType
    data: memoryview = field(repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.type}{list(self.shape)}"


@dataclass(frozen=True)
class Attributes:
    """Holds the attributes of all operators, by the specification's names. Each uses a few."""

    acc_type: str = "UNKNOWN"
    axis: int = 0
    body_graph: str = ""
    cond_graph: str = ""
    dilation: Shape = ()
    domain_name: str = ""
    else_graph: str = ""
    implementation_attrs: bytes = b""
    input_unsigned: bool = False
    inverse: bool = False
    kernel: Shape = ()
    local_bound: bool = False
    max_val: bytes = b""
    min_val: bytes = b""
    mode: str = "UNKNOWN"
    nan_mode: str = "UNKNOWN"
    operator_name: str = ""
    out_pad: Shape = ()
    output_unsigned: bool = False
    pad: Shape = ()
    per_channel: bool = False
    perms: Shape = ()
    round: bool = False
    rounding_mode: str = "UNKNOWN"
    scale32: bool = False
    stride: Shape = ()
    then_graph: str = ""


@dataclass(frozen=True, eq=False)
class Node:
    """A node is one use of an operator."""

    operator: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    attributes: Attributes

    @property
    def input(self) -> TensorSpec:
        return self.inputs[0]

    @property
    def output(self) -> TensorSpec:
        return self.outputs[0]

    def __str__(self) -> str:
        return f"TOSA {self.operator}" + (f" '{self.output.name}'" if self.outputs else "")


@dataclass(frozen=True, eq=False)
class Block:
    """A block is the main graph, or one that a control-flow operator calls."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    nodes: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    version: tuple[int, int]
    main: Block
    blocks: Mapping[str, Block]

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.main.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.main.outputs

    @property
    def operators(self) -> frozenset[str]:
        return frozenset(node.operator for block in self.blocks.values() for node in block.nodes)

    def check_inputs(self, inputs: Sequence[Array]) -> None:
        if len(inputs) != len(self.inputs):
            raise Fault(f"the TOSA graph takes {len(self.inputs)} inputs, but got {len(inputs)}")
        for position, (spec, array) in enumerate(zip(self.inputs, inputs, strict=True)):
            which = f"input {position} ('{spec.name}') of the TOSA graph"
            if array.dtype != spec.dtype or array.shape != spec.shape:
                raise Fault(
                    f"{which} must be {spec.dtype}{list(spec.shape)}, "
                    f"but is {array.dtype}{list(array.shape)}"
                )
            is_narrower_than_held = spec.type in (INT4, INT48)
            if is_narrower_than_held and np.any(
                (array < spec.type.minimum) | (array > spec.type.maximum)
            ):
                raise Fault(f"{which} has values that {spec.type} cannot hold")
