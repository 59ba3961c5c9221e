"""Faults in a TOSA graph. Each changes it in place, and gives the tensors that it touched."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator
from tosa.ClampAttribute import ClampAttribute
from tosa.Conv2dAttribute import Conv2dAttribute
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from oprig_simulators import tosa
from oprig_simulators.tosa.graph import Node

Plant = Callable[[bytearray, Generator], list[str]]
CONVOLUTIONS = ("CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")


def _nodes(blob: bytearray) -> tuple[Node, ...]:
    return tosa.load(blob).main.nodes  # type: ignore[arg-type]


def _constant(
    operators: tuple[str, ...], operand: int, change: Callable[[Any, Generator], None]
) -> Plant:
    def plant(blob: bytearray, rng: Generator) -> list[str]:
        nodes = _nodes(blob)
        usable = [
            node
            for node in nodes
            if node.operator in operators
            and _is_stored_plainly(node.inputs[operand])
            and (node.operator != "RESCALE" or node.output.dtype.itemsize <= 2)
        ]
        if not usable:
            return []
        tensor = usable[rng.integers(len(usable))].inputs[operand]
        change(np.frombuffer(tensor.data, tensor.dtype), rng)
        # Equal constants are stored once.
        return [node.output.name for node in nodes if tensor in node.inputs]

    return plant


def _is_stored_plainly(tensor: tosa.TensorSpec) -> bool:
    return len(tensor.data) == tensor.size * tensor.dtype.itemsize


def _scale(values: Any, rng: Generator) -> None:
    some = slice(None) if rng.random() < 0.5 else rng.integers(values.size)
    values[some] = values[some] * rng.uniform(0.5, 0.99)


def _zero_point(values: Any, rng: Generator) -> None:
    values += int(rng.choice([1, 2, 5])) * (-1 if values[0] > 0 else 1)


def _weight(values: Any, rng: Generator) -> None:
    values[rng.integers(values.size)] ^= np.int8(1 << int(rng.integers(3, 7)))


def _bias(values: Any, rng: Generator) -> None:
    values[rng.integers(values.size)] += int(rng.choice([-1, 1]) * 2 ** rng.uniform(7, 14))


def _attributes(blob: bytearray, operator: int, kind: Any) -> Iterator[tuple[Any, str]]:
    block = TosaGraph.GetRootAs(blob).Regions(0).Blocks(0)
    for node in map(block.Operators, range(block.OperatorsLength())):
        if node.Op() == operator:
            (attribute := kind()).Init(blob, node.Attribute().Pos)
            yield attribute, node.Outputs(0).decode()


def _stride(blob: bytearray, rng: Generator) -> list[str]:
    """Another stride would change the output's shape. This moves every window by a row."""
    padded = [(a, n) for a, n in _attributes(blob, Op.CONV2D, Conv2dAttribute) if a.Pad(0)]
    if not padded:
        return []
    attribute, name = padded[rng.integers(len(padded))]
    attribute.PadAsNumpy()[:2] += [-1, 1]
    return [name]


def _clamp(blob: bytearray, rng: Generator) -> list[str]:
    if not (clamps := list(_attributes(blob, Op.CLAMP, ClampAttribute))):
        return []
    attribute, name = clamps[rng.integers(len(clamps))]
    dtype = next(node.output.dtype for node in _nodes(blob) if node.output.name == name)
    low, high = (end.view(dtype) for end in (attribute.MinValAsNumpy(), attribute.MaxValAsNumpy()))
    high[0] = int(low[0]) + (int(high[0]) - int(low[0])) * rng.uniform(0.02, 0.5)
    return [name]


FAULTS: dict[str, Plant] = {
    "scale": _constant(("RESCALE",), 1, _scale),
    "zero point": _constant(("RESCALE",), 4, _zero_point),
    "weight": _constant(CONVOLUTIONS, 1, _weight),
    "bias": _constant(CONVOLUTIONS, 2, _bias),
    "stride": _stride,
    "clamp": _clamp,
}
