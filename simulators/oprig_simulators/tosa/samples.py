"""Evaluates an operator on several samples at once. They lie along an extra first axis.

The operators know nothing of that. Each is given a node that is declared for all the samples.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oprig_simulators.tosa.dtypes import Array, Shape
from oprig_simulators.tosa.graph import Node, TensorSpec
from oprig_simulators.tosa.operators import OPERATORS, binary, unary


def has_samples(tensor: TensorSpec, values: Array) -> bool:
    return values.ndim > len(tensor.shape)


def evaluate(node: Node, operands: Sequence[Array]) -> list[Array]:
    """An operand that all samples share has no such axis. Neither has a result of only those."""
    varying = list(map(has_samples, node.inputs, operands))
    if not any(varying):
        return OPERATORS[node.operator].evaluate(node, operands)
    count = len(operands[varying.index(True)])
    way, data_operands = _WAYS.get(node.operator, (None, 0))
    # A sum of floats may depend on how many rows BLAS is given.
    is_float = any(tensor.type.is_float for tensor in node.inputs)
    if count > 1 and way and not is_float and not any(varying[data_operands:]):
        return [way(node, list(operands), count)]
    each = (
        [
            operand[n, ...] if own else operand
            for operand, own in zip(operands, varying, strict=True)
        ]
        for n in range(count)
    )
    results = [OPERATORS[node.operator].evaluate(node, one) for one in each]
    return [
        np.stack(one) if count > 1 else one[0][np.newaxis] for one in zip(*results, strict=True)
    ]


def _as_new_axis(node: Node, operands: list[Array], count: int) -> Array:
    for index in range(_WAYS[node.operator][1]):
        if not has_samples(node.inputs[index], operands[index]):
            operands[index] = operands[index][np.newaxis]
    return _declared(node, operands, (count, *node.output.shape))


def _as_larger_batch(node: Node, operands: list[Array], count: int) -> Array:
    operands[0] = operands[0].reshape(-1, *node.input.shape[1:])
    batch, *rest = node.output.shape
    return _declared(node, operands, (count * batch, *rest)).reshape(count, batch, *rest)


def _moved(node: Node, operands: list[Array], count: int) -> Array:
    """The first sample alone goes through the operator's checks."""
    x, *rest = operands
    OPERATORS[node.operator].evaluate(node, [x[0, ...], *rest])
    if node.operator == "TRANSPOSE":
        return x.transpose(0, *(1 + axis for axis in node.attributes.perms))
    return x.reshape(count, *node.output.shape)


def _declared(node: Node, operands: list[Array], shape: Shape) -> Array:
    wide = _with_shapes(node, tuple(operand.shape for operand in operands), shape)
    return OPERATORS[node.operator].evaluate(wide, operands)[0]


def _with_shapes(node: Node, inputs: tuple[Shape, ...], output: Shape) -> Node:
    pairs = zip(node.inputs, inputs, strict=True)
    declared = tuple(
        one if one.shape == shape else replace(one, shape=shape) for one, shape in pairs
    )
    return Node(node.operator, declared, (replace(node.output, shape=output),), node.attributes)


_WINDOWS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "AVG_POOL2D", "MAX_POOL2D")
# Each has a way, and the number of its first operands that may differ between samples.
_WAYS: dict[str, tuple[Callable[[Node, list[Array], int], Array], int]] = {
    **dict.fromkeys((*unary.OPERATORS, "RESCALE", "CAST"), (_as_new_axis, 1)),
    **dict.fromkeys(binary.OPERATORS, (_as_new_axis, 2)),
    "SELECT": (_as_new_axis, 3),
    **dict.fromkeys((*_WINDOWS, "RESIZE"), (_as_larger_batch, 1)),
    **dict.fromkeys(("RESHAPE", "TRANSPOSE", "IDENTITY"), (_moved, 1)),
}
