"""Draws a call's arguments by the types and names in its schema. No op has code of its own."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any

from oprig.diagnosis.traits import AXES
from oprig.job.arguments import TorchName
from oprig.job.ops import Overload, Parameter
from oprig_workers.fuzzing import tensors
from oprig_workers.fuzzing.call_context import CallContext
from oprig_workers.fuzzing.graph_builder import GraphBuilder, InvalidCall, Value, require

USUAL_NUMBERS = (-3.0, -1.0, -0.5, 0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 6.0)
USUAL_INTEGERS = (-3, -1, 0, 1, 1, 2, 2, 3, 5)
ODD_NUMBERS = (*USUAL_INTEGERS, -2, 0.0, 0.01, -2.5, 2.5, 40, -200, 300.0, True, False)
DTYPES = ("float32", "float32", "int32", "int32", "bool", "bool", "int8", "int16", "int64")
WORDS = {
    "mode": ("constant", "reflect", "replicate", "circular"),
    "padding": ("same", "valid"),
    "rounding_mode": ("floor", "trunc"),
    "approximate": ("none", "tanh"),
    "reduce": ("sum", "prod", "mean", "amax", "amin", "add", "multiply"),
    "equation": ("ij->ji", "...i->...", "ij,kj->ik", "bij,bkj->bik", "...i,...i->...", "i,j->ij"),
}
# The usual values of a window's argument, and the odd ones.
WINDOWS = {
    "kernel_size": ((1, 2, 2, 3, 3, 3, 5), (1, 4, 7, 9)),
    "stride": ((1, 1, 1, 2, 2, 3), (1, 2, 4, 5)),
    "padding": ((0, 0, 1, 1, 2), (-1, 0, 1, 3)),
    "dilation": ((1, 1, 1, 2), (1, 2, 3)),
    "output_padding": ((0, 0, 1), (0, 1, 2)),
}
# These say where a tensor is kept, or how it trains.
FIXED: dict[str, Any] = {
    **dict.fromkeys(("layout", "generator", "pin_memory", "path"), None),
    **dict.fromkeys(("train", "training", "non_blocking", "sparse", "scale_grad_by_freq"), False),
    **dict.fromkeys(("cudnn_enable", "cudnn_enabled", "sparse_grad", "half_to_float"), False),
    "dropout_p": 0.0,
    "device": "cpu",
}
# Other arguments depend on these.
DRAWN_FIRST = ("dim", "dimension", "groups", "normalized_shape")
TO_THE_END = 2**63 - 1
SWAPPED = 0.35


def subject_of(overload: Overload) -> Parameter | None:
    taken = [parameter for parameter in overload.parameters if parameter.type.startswith("Tensor")]
    return next((p for p in taken if p.name in ("self", "input")), taken[0] if taken else None)


def some_optional(builder: GraphBuilder, overload: Overload) -> set[str]:
    """Chooses which to give, of the parameters that have a default or may be null."""
    share = builder.one_of(0.3, 0.6, 0.9)
    # A dtype changes the rest of the graph, and few others reach an NPU.
    return {
        p.name
        for p in overload.parameters
        if p.name not in FIXED and builder.chance(share / (3 if p.name == "dtype" else 1))
    }


def draw_arguments(context: CallContext, given: Collection[str]) -> dict[str, Any]:
    own = subject_of(context.overload)
    if own and own.type == "Tensor":
        context.drawn[own.name] = context.subject

    def turn(parameter: Parameter) -> tuple[bool, bool]:
        return parameter.name not in DRAWN_FIRST, parameter.name in tensors.WRITTEN

    for parameter in sorted(context.overload.parameters, key=turn):
        name, kind = parameter.name, parameter.type
        if name in context.drawn or not (parameter.required or name in given):
            continue
        if name in FIXED:
            context.drawn[name] = FIXED[name]
        elif kind.endswith("?") and name not in given and not name.startswith("running"):
            context.drawn[name] = None
        else:
            context.drawn[name] = _draw(context, name, kind.removesuffix("?"))
    drawn = context.drawn
    # Or what the graph has computed would always be the first operand, and a constant never.
    if isinstance(drawn.get("other"), Value) and own and context.builder.chance(SWAPPED):
        writes = context.overload.op.endswith("_")
        drawn |= {} if writes else {own.name: drawn["other"], "other": drawn[own.name]}
    return {p.name: drawn[p.name] for p in context.overload.parameters if p.name in drawn}


def _draw(context: CallContext, name: str, kind: str) -> Any:
    if listed := re.fullmatch(r"int\[(\d*)\]", kind):
        return _integers(context, name, int(listed[1] or 0))
    if kind not in BY_TYPE:
        raise InvalidCall
    return BY_TYPE[kind](context, name)


def _tensor(context: CallContext, name: str) -> Value | float:
    if context.overload.takes_numbers and context.builder.chance(0.25):
        return _scalar(context, name)
    return tensors.BY_NAME.get(name, tensors.partner)(context)


def _scalar(context: CallContext, name: str) -> float:
    usual = USUAL_NUMBERS if "float" in context.dtype else USUAL_INTEGERS
    number: float = context.builder.one_of(*(ODD_NUMBERS if context.odd() else usual))
    return number


def _float(context: CallContext, name: str) -> float:
    usual = (1e-5, 1e-5, 1e-3, 0.1) if name == "eps" else (2.0, 3.0) if "scales" in name else ()
    return context.builder.one_of(*usual) if usual else float(_scalar(context, name))


def _floats(context: CallContext, name: str) -> list[float]:
    choices = (0.5, 1.0, 1.5, 2.5) if context.odd() else (2.0, 2.0, 3.0, 4.0)
    return _each(context.builder, choices, context.rank - 2)


def _each(builder: GraphBuilder, choices: tuple[Any, ...], count: int) -> list[Any]:
    drawn = [builder.one_of(*choices) for _ in range(count)]
    return drawn[:1] * count if builder.chance(0.5) else drawn


def _integer(context: CallContext, name: str) -> int:
    builder, length = context.builder, context.length
    if name in AXES or name.startswith(("dim", "axis")):
        return builder.rng.randint(-context.rank - 1, context.rank)
    if "group" in name:
        return builder.one_of(1, 1, 1, 2, context.channels)
    if context.odd():
        beyond = (TO_THE_END,) if name == "end" else ()
        return builder.one_of(0, -1, -2, length, length + 2, -length, -length - 2, *beyond)
    return builder.one_of(1, 2, 3, *(builder.rng.randint(0, length) for _ in range(3)))


def _integers(context: CallContext, name: str, count: int) -> list[int]:
    builder = context.builder
    if name in AXES:
        return _axes(context)
    if name in WINDOWS and not context.takes("storage_offset"):
        count = count or context.rank - 2
        # One number stands for all, and no stride for the kernel's size.
        count = (
            builder.one_of(1, 1, 0 if name == "stride" else 1) if builder.chance(0.05) else count
        )
        return _each(builder, WINDOWS[name][context.odd()], count)
    if name in LISTS:
        return LISTS[name](context)
    count = count or builder.one_of(1, 1, 2, context.rank, context.rank, context.rank + 1)
    choices = (0, -1, -3, 1, 1, 7) if context.odd() else (1, 1, 2, 3)
    return [builder.one_of(*choices) for _ in range(count)]


def _axes(context: CallContext) -> list[int]:
    builder, rank = context.builder, context.rank
    axes = builder.rng.sample(
        range(rank), min(rank, builder.one_of(1, 1, 1, 1, 2, 2, rank, rank, 0))
    )
    return [axis - rank * builder.chance(0.3) for axis in axes]


def _factors(builder: GraphBuilder, total: int) -> list[int]:
    require(total)
    shape = []
    for _ in range(builder.one_of(0, 1, 1, 2, 2, 3, 3, 4, 5)):
        shape.append(builder.one_of(*(n for n in range(1, total + 1) if total % n == 0)))
        total //= shape[-1]
    shape.append(builder.one_of(total, total, -1))
    builder.rng.shuffle(shape)
    return shape


def _size(context: CallContext) -> list[int]:
    """Draws the same elements in another shape, more of them by broadcasting, or any shape."""
    builder = context.builder
    if context.subject is None or builder.chance(0.1):
        return list(builder.shape())
    if builder.chance(0.6):
        return _factors(
            builder, context.length if context.takes("dim") else math.prod(context.shape)
        )
    wider = [builder.one_of(1, 2, 3) if n == 1 else builder.one_of(n, n, -1) for n in context.shape]
    return ([builder.one_of(1, 2)] if builder.chance(0.3) else []) + wider


def _output_size(context: CallContext) -> list[int]:
    builder, lengths = context.builder, context.shape[context.builder.one_of(2, 2, -2) :]
    if not context.takes("scale_factors", "scales_h", "scales"):
        # A pool is lowered to one op for each element that it gives, which can take minutes.
        return [builder.one_of(1, 1, 2, 3, min(n, 4)) for n in lengths]
    if builder.chance(0.4):
        factor = builder.one_of(1, 2, 2, 3, 4)
        return [factor * length for length in lengths]
    return [builder.one_of(1, 1, 2, 3, n, n + 1, 2 * n - 1, (n + 1) // 2) for n in lengths]


def _pad(context: CallContext) -> list[int]:
    choices = (-2, -1, 0, 0, 1, 4) if context.odd() else (0, 1, 1, 2)
    return [
        context.builder.one_of(*choices)
        for _ in range(2 * context.builder.one_of(1, 1, 2, 2, 3, 4))
    ]


def _pieces(context: CallContext) -> list[int]:
    builder, length = context.builder, context.length
    cuts = sorted(builder.rng.randint(0, length) for _ in range(builder.one_of(0, 1, 1, 1, 2)))
    return [end - start for start, end in zip([0, *cuts], [*cuts, length], strict=True)]


LISTS: dict[str, Callable[[CallContext], list[int]]] = {
    **dict.fromkeys(("size", "shape", "sizes"), _size),
    **dict.fromkeys(("split_sizes", "split_size"), _pieces),
    "output_size": _output_size,
    "normalized_shape": lambda context: list(context.shape[-context.builder.one_of(1, 1, 2, 3) :]),
    "pad": _pad,
}
BY_TYPE: dict[str, Callable[[CallContext, str], Any]] = {
    "Tensor": _tensor,
    "Tensor[]": lambda context, _: tensors.several(context),
    "Tensor?[]": lambda context, _: tensors.indices(context),
    "Scalar": _scalar,
    "float": _float,
    "float[]": _floats,
    "int": _integer,
    "bool": lambda context, _: context.builder.chance(0.5),
    "str": lambda context, name: context.builder.one_of(*WORDS.get(name, ())),
    "ScalarType": lambda context, _: TorchName(context.builder.one_of(*DTYPES)),
    "MemoryFormat": lambda context, _: TorchName(
        context.builder.one_of("contiguous_format", "preserve_format", "channels_last")
    ),
}
