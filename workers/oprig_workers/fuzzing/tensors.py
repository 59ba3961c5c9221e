"""Guesses a call's other tensors from their names in its schema. PyTorch may reject a guess."""

import math
from collections.abc import Callable

import torch

from oprig_workers.fuzzing.call_context import CallContext
from oprig_workers.fuzzing.graph_builder import POSITIVE, Shape, Value, require

WRITTEN = ("values", "source", "src")
KERNELS = (1, 1, 2, 3, 3, 3, 5)


def partner(context: CallContext, dtype: str | None = None, shape: Shape | None = None) -> Value:
    """Mostly draws a tensor that broadcasts with the op's first."""
    builder = context.builder
    dtype = dtype or (builder.dtype() if builder.chance(0.12) else context.dtype)
    own = _spreading(context, context.shape) if shape is None else shape
    known = builder.known(lambda value: (value.shape, value.dtype) == (own, dtype))
    return known or builder.fresh(own, dtype, constant=builder.chance(0.35))


def _spreading(context: CallContext, shape: Shape) -> Shape:
    builder = context.builder
    if builder.chance(0.5):
        return shape
    fewer = shape[builder.one_of(0, 0, 0, 1, -1, len(shape)) :]
    spread = tuple(builder.one_of(1, 3) if n == 1 else builder.one_of(1, n) for n in fewer)
    return (builder.one_of(1, 2), *spread) if fewer == shape and builder.chance(0.2) else spread


def _other(context: CallContext) -> Value:
    """`matmul` calls its second factor `other` too."""
    return _factor(context) if context.builder.chance(0.1) else partner(context)


def _factor(context: CallContext) -> Value:
    builder = context.builder
    before = [value for value in context.drawn.values() if isinstance(value, Value)][-1].shape
    require(before)
    batch = builder.one_of(before[:-2], before[:-2], (), _spreading(context, before[:-2]))
    columns = builder.one_of(*[(builder.length(),)] * 3, context.shape[-1:], context.shape[-1:], ())
    return partner(context, shape=(*batch, before[-1], *columns))


def _first_factor(context: CallContext) -> Value:
    builder = context.builder
    rows = context.shape[:-1] or (builder.length(),)
    return partner(context, shape=(*rows, builder.length()))


def _weight(context: CallContext) -> Value:
    builder, channels, groups = context.builder, context.channels, context.drawn.get("groups", 1)
    if normalized := context.drawn.get("normalized_shape"):
        shape = tuple(normalized)
    elif context.takes("stride"):
        require(groups > 0)
        kernel = [builder.one_of(*KERNELS) for _ in context.shape[2:]]
        kernel = kernel[:1] * len(kernel) if builder.chance(0.5) else kernel
        each = builder.length() if groups == 1 else builder.one_of(1, 1, 2)
        sides = builder.one_of((groups * each, channels // groups), (channels, each))
        shape = (*sides, *kernel)
    else:
        matrix = (builder.length(), *context.shape[-1:])
        shape = builder.one_of(
            matrix, matrix, matrix, (channels,), (channels,), (1,), context.shape
        )
    return builder.weight(shape, context.dtype)


def _bias(context: CallContext) -> Value:
    weight, groups = context.drawn.get("weight"), context.drawn.get("groups", 1)
    shape = (
        weight.shape if weight else tuple(context.drawn.get("normalized_shape", [context.channels]))
    )
    transposed = tuple(groups * length for length in shape[1:2])
    return context.builder.weight(
        context.builder.one_of(shape[:1], shape, transposed), context.dtype
    )


def _statistic(context: CallContext) -> Value:
    source = context.builder.one_of(*POSITIVE) | {"role": "buffer"}
    return context.builder.tensor((context.channels,), "float32", source, constant=True)


def _index(context: CallContext) -> Value:
    builder = context.builder
    count = builder.one_of(1, 2, 2, 3, 5, context.length)
    shapes = (count,), (count,), context.with_length(count), (2, count), ()
    return _positions(context, builder.one_of(*shapes), context.length)


def _positions(context: CallContext, shape: Shape, length: int) -> Value:
    builder, count = context.builder, math.prod(shape)
    require(length and count)
    if context.takes(*WRITTEN, "value"):
        # Which of two writes to one place wins is not defined.
        require(count <= length)
        picked = builder.rng.sample(range(length), count)
    elif computed := builder.known(lambda v: v.dtype in ("int32", "int64") and not v.constant):
        return computed
    else:
        picked = builder.rng.choices(range(length), k=count)
    if context.odd():
        picked = [position - length * builder.chance(0.6) for position in picked]
    dtype = builder.one_of("int32", "int32", "int64")
    return builder.tensor(shape, dtype, {"data": picked}, constant=builder.chance(0.6))


def indices(context: CallContext) -> list[Value | None]:
    """Draws indices as in `x[:, rows, columns]`."""
    builder = context.builder
    require(context.rank)
    axes = context.shape[: builder.rng.randint(1, context.rank)]
    if context.takes(*WRITTEN) and builder.chance(0.15):
        return [partner(context, "bool", axes)]
    shape = builder.one_of((1,), (2,), (2,), (3,), (2, 2), (2, 1), ())
    return [
        None
        if at < len(axes) - 1 and builder.chance(0.3)
        else _positions(context, (1,) if builder.chance(0.15) else shape, length)
        for at, length in enumerate(axes)
    ]


def _written(context: CallContext) -> Value:
    builder, shape, index = context.builder, context.shape, context.drawn.get("index")
    if (listed := context.drawn.get("indices")) and context.subject:
        taken = [value and value.tensor for value in listed]
        picked = torch.ops.aten.index.Tensor(context.subject.tensor, taken)
        shape = _spreading(context, tuple(picked.shape))
    elif isinstance(index, Value):
        shape = builder.one_of(index.shape, context.with_length(index.tensor.numel()))
    elif isinstance(index, int):
        shape = shape[: context.axis] + shape[context.axis + 1 :]
    elif context.takes("dim"):
        shape = context.with_length(builder.rng.randint(1, context.length or 1))
    else:
        shape = _spreading(context, shape)
    return partner(context, shape=shape)


def _grid(context: CallContext) -> Value:
    shape = (*context.shape[:1], context.builder.length(), context.builder.length(), 2)
    return context.builder.tensor(shape, "float32", {"uniform": [-1.2, 1.2]}, constant=False)


def several(context: CallContext) -> list[Value]:
    """Draws the op's first tensor among others that may differ from it along the axis."""
    builder, parts = context.builder, list(filter(None, [context.subject]))
    for _ in range(builder.one_of(0, 1, 1, 1, 1, 2, 2, 3)):
        length = builder.one_of(*[context.length] * 6, *[builder.length()] * 5, 0)
        parts.append(partner(context, shape=context.with_length(length)))
    builder.rng.shuffle(parts)
    return parts


BY_NAME: dict[str, Callable[[CallContext], Value]] = {
    "other": _other,
    **dict.fromkeys(("mat2", "batch2", "vec"), _factor),
    **dict.fromkeys(("mat1", "batch1", "mat"), _first_factor),
    "weight": _weight,
    "bias": _bias,
    **dict.fromkeys(("running_mean", "running_var"), _statistic),
    **dict.fromkeys(("index", "indices"), _index),
    **dict.fromkeys(("condition", "mask"), lambda context: partner(context, "bool")),
    **dict.fromkeys(WRITTEN, _written),
    "grid": _grid,
}
