"""Executes constants, and operators that only move elements. Most give views."""

import math

import numpy as np

from oprig_simulators.tosa.checks import (
    check_output_shape,
    check_rank,
    check_shape,
    checked_axis,
    error_if,
    shape_values,
)
from oprig_simulators.tosa.dtypes import (
    BOOL,
    FLOATS,
    FP8S,
    INT4,
    INT48,
    INTEGERS,
    SHAPE,
    Array,
    decode,
)
from oprig_simulators.tosa.graph import Node
from oprig_simulators.tosa.operators.definition import Operator


def const(node: Node) -> Array:
    tensor = node.output
    return decode(tensor.data, tensor.type, tensor.size).reshape(tensor.shape)


def identity(_node: Node, x: Array) -> Array:
    return x


def concat(node: Node, *inputs: Array) -> Array:
    axis = checked_axis(node)
    before, after = inputs[0].shape[:axis], inputs[0].shape[axis + 1 :]
    for position, x in enumerate(inputs):
        check_rank(x, inputs[0].ndim, f"input {position}")
        check_shape(x, (*before, x.shape[axis], *after), f"input {position}")
    check_output_shape(node, (*before, sum(x.shape[axis] for x in inputs), *after))
    return np.concatenate(inputs, axis)


def pad(node: Node, x: Array, padding: Array, pad_const: Array) -> Array:
    amounts = shape_values(padding, "padding", count=2 * _nonzero_rank(x), least=0)
    check_shape(pad_const, (1,), "pad_const")
    axes = list(zip(amounts[::2], x.shape, amounts[1::2], strict=True))
    check_output_shape(node, tuple(before + size + after for before, size, after in axes))
    result = np.full(node.output.shape, pad_const[0], x.dtype)
    result[tuple(slice(before, before + size) for before, size, _ in axes)] = x
    return result


def reshape(node: Node, x: Array, shape: Array) -> Array:
    new_shape = shape_values(shape, "shape", count=len(node.output.shape))
    check_output_shape(node, new_shape)
    error_if(math.prod(new_shape) != x.size, f"{list(x.shape)} cannot become {list(new_shape)}")
    return x.reshape(new_shape)


def reverse(node: Node, x: Array) -> Array:
    return np.flip(x, checked_axis(node))


def slice_(_node: Node, x: Array, start: Array, size: Array) -> Array:
    starts = shape_values(start, "start", count=_nonzero_rank(x), least=0)
    sizes = shape_values(size, "size", count=x.ndim, least=1)
    stops = [first + length for first, length in zip(starts, sizes, strict=True)]
    error_if(
        any(stop > limit for stop, limit in zip(stops, x.shape, strict=True)),
        f"start + size is {stops}, beyond an input of {list(x.shape)}",
    )
    return x[tuple(map(slice, starts, stops))]


def tile(node: Node, x: Array, multiples: Array) -> Array:
    counts = shape_values(multiples, "multiples", count=_nonzero_rank(x))
    check_output_shape(node, tuple(size * n for size, n in zip(x.shape, counts, strict=True)))
    return np.tile(x, counts)


def transpose(node: Node, x: Array) -> Array:
    perms = node.attributes.perms
    error_if(
        sorted(perms) != list(range(_nonzero_rank(x))),
        f"perms {list(perms)} is not a permutation of {x.ndim} axes",
    )
    return x.transpose(perms)


def _nonzero_rank(x: Array) -> int:
    error_if(x.ndim == 0, "the input must have rank 1 or more")
    return x.ndim


MOVABLE = (BOOL, *INTEGERS, *FP8S, *FLOATS)

OPERATORS = {
    "CONST": Operator(const, "-> t", (*MOVABLE, INT4, INT48)),
    "CONST_SHAPE": Operator(const, "-> t", [SHAPE]),
    "IDENTITY": Operator(identity, "t -> t", (*MOVABLE, INT4, INT48)),
    "CONCAT": Operator(concat, "t ... -> t", MOVABLE),
    "PAD": Operator(pad, "t SHAPE t -> t", MOVABLE),
    "RESHAPE": Operator(reshape, "t SHAPE -> t", MOVABLE),
    "REVERSE": Operator(reverse, "t -> t", MOVABLE),
    "SLICE": Operator(slice_, "t SHAPE SHAPE -> t", MOVABLE),
    "TILE": Operator(tile, "t SHAPE -> t", MOVABLE),
    "TRANSPOSE": Operator(transpose, "t -> t", MOVABLE),
}
