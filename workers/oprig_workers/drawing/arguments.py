"""A call's arguments, by the types and the names in its schema. No op has code of its own."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any

from oprig.diagnosis.traits import AXES
from oprig.job.arguments import TorchName
from oprig.job.ops import Overload, Parameter
from oprig_workers.drawing import tensors
from oprig_workers.drawing.scene import Scene
from oprig_workers.drawing.sketch import Sketch, Unfit, Value, require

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


def some_optional(sketch: Sketch, overload: Overload) -> set[str]:
    """The parameters to give, of those that have a default or may be null."""
    share = sketch.one_of(0.3, 0.6, 0.9)
    # A dtype changes the rest of the graph, and few others reach an NPU.
    return {
        p.name
        for p in overload.parameters
        if p.name not in FIXED and sketch.chance(share / (3 if p.name == "dtype" else 1))
    }


def draw_arguments(scene: Scene, given: Collection[str]) -> dict[str, Any]:
    own = subject_of(scene.overload)
    if own and own.type == "Tensor":
        scene.drawn[own.name] = scene.subject

    def turn(parameter: Parameter) -> tuple[bool, bool]:
        return parameter.name not in DRAWN_FIRST, parameter.name in tensors.WRITTEN

    for parameter in sorted(scene.overload.parameters, key=turn):
        name, kind = parameter.name, parameter.type
        if name in scene.drawn or not (parameter.required or name in given):
            continue
        if name in FIXED:
            scene.drawn[name] = FIXED[name]
        elif kind.endswith("?") and name not in given and not name.startswith("running"):
            scene.drawn[name] = None
        else:
            scene.drawn[name] = _draw(scene, name, kind.removesuffix("?"))
    drawn = scene.drawn
    # Or what the graph has computed would always be the first operand, and a constant never.
    if isinstance(drawn.get("other"), Value) and own and scene.sketch.chance(SWAPPED):
        writes = scene.overload.op.endswith("_")
        drawn |= {} if writes else {own.name: drawn["other"], "other": drawn[own.name]}
    return {p.name: drawn[p.name] for p in scene.overload.parameters if p.name in drawn}


def _draw(scene: Scene, name: str, kind: str) -> Any:
    if listed := re.fullmatch(r"int\[(\d*)\]", kind):
        return _integers(scene, name, int(listed[1] or 0))
    if kind not in BY_TYPE:
        raise Unfit
    return BY_TYPE[kind](scene, name)


def _tensor(scene: Scene, name: str) -> Value | float:
    if scene.overload.takes_numbers and scene.sketch.chance(0.25):
        return _scalar(scene, name)
    return tensors.BY_NAME.get(name, tensors.partner)(scene)


def _scalar(scene: Scene, name: str) -> float:
    usual = USUAL_NUMBERS if "float" in scene.dtype else USUAL_INTEGERS
    number: float = scene.sketch.one_of(*(ODD_NUMBERS if scene.odd() else usual))
    return number


def _float(scene: Scene, name: str) -> float:
    usual = (1e-5, 1e-5, 1e-3, 0.1) if name == "eps" else (2.0, 3.0) if "scales" in name else ()
    return scene.sketch.one_of(*usual) if usual else float(_scalar(scene, name))


def _floats(scene: Scene, name: str) -> list[float]:
    choices = (0.5, 1.0, 1.5, 2.5) if scene.odd() else (2.0, 2.0, 3.0, 4.0)
    return _each(scene.sketch, choices, scene.rank - 2)


def _each(sketch: Sketch, choices: tuple[Any, ...], count: int) -> list[Any]:
    drawn = [sketch.one_of(*choices) for _ in range(count)]
    return drawn[:1] * count if sketch.chance(0.5) else drawn


def _integer(scene: Scene, name: str) -> int:
    sketch, length = scene.sketch, scene.length
    if name in AXES or name.startswith(("dim", "axis")):
        return sketch.rng.randint(-scene.rank - 1, scene.rank)
    if "group" in name:
        return sketch.one_of(1, 1, 1, 2, scene.channels)
    if scene.odd():
        beyond = (TO_THE_END,) * (name == "end")
        return sketch.one_of(0, -1, -2, length, length + 2, -length, -length - 2, *beyond)
    return sketch.one_of(1, 2, 3, *(sketch.rng.randint(0, length) for _ in range(3)))


def _integers(scene: Scene, name: str, count: int) -> list[int]:
    sketch = scene.sketch
    if name in AXES:
        return _axes(scene)
    if name in WINDOWS and not scene.takes("storage_offset"):
        count = count or scene.rank - 2
        # One number stands for all, and no stride for the kernel's size.
        count = sketch.one_of(1, 1, 0 if name == "stride" else 1) if sketch.chance(0.05) else count
        return _each(sketch, WINDOWS[name][scene.odd()], count)
    if name in LISTS:
        return LISTS[name](scene)
    count = count or sketch.one_of(1, 1, 2, scene.rank, scene.rank, scene.rank + 1)
    choices = (0, -1, -3, 1, 1, 7) if scene.odd() else (1, 1, 2, 3)
    return [sketch.one_of(*choices) for _ in range(count)]


def _axes(scene: Scene) -> list[int]:
    sketch, rank = scene.sketch, scene.rank
    axes = sketch.rng.sample(range(rank), min(rank, sketch.one_of(1, 1, 1, 1, 2, 2, rank, rank, 0)))
    return [axis - rank * sketch.chance(0.3) for axis in axes]


def _factors(sketch: Sketch, total: int) -> list[int]:
    require(total)
    shape = []
    for _ in range(sketch.one_of(0, 1, 1, 2, 2, 3, 3, 4, 5)):
        shape.append(sketch.one_of(*(n for n in range(1, total + 1) if total % n == 0)))
        total //= shape[-1]
    shape.append(sketch.one_of(total, total, -1))
    sketch.rng.shuffle(shape)
    return shape


def _size(scene: Scene) -> list[int]:
    """The same elements in another shape, more of them by broadcasting, or any shape."""
    sketch = scene.sketch
    if scene.subject is None or sketch.chance(0.1):
        return list(sketch.shape())
    if sketch.chance(0.6):
        return _factors(sketch, scene.length if scene.takes("dim") else math.prod(scene.shape))
    wider = [sketch.one_of(1, 2, 3) if n == 1 else sketch.one_of(n, n, -1) for n in scene.shape]
    return [sketch.one_of(1, 2)] * sketch.chance(0.3) + wider


def _output_size(scene: Scene) -> list[int]:
    sketch, lengths = scene.sketch, scene.shape[scene.sketch.one_of(2, 2, -2) :]
    if not scene.takes("scale_factors", "scales_h", "scales"):
        # A pool is lowered to one op for each element that it gives, which can take minutes.
        return [sketch.one_of(1, 1, 2, 3, min(n, 4)) for n in lengths]
    if sketch.chance(0.4):
        factor = sketch.one_of(1, 2, 2, 3, 4)
        return [factor * length for length in lengths]
    return [sketch.one_of(1, 1, 2, 3, n, n + 1, 2 * n - 1, (n + 1) // 2) for n in lengths]


def _pad(scene: Scene) -> list[int]:
    choices = (-2, -1, 0, 0, 1, 4) if scene.odd() else (0, 1, 1, 2)
    return [scene.sketch.one_of(*choices) for _ in range(2 * scene.sketch.one_of(1, 1, 2, 2, 3, 4))]


def _pieces(scene: Scene) -> list[int]:
    sketch, length = scene.sketch, scene.length
    cuts = sorted(sketch.rng.randint(0, length) for _ in range(sketch.one_of(0, 1, 1, 1, 2)))
    return [end - start for start, end in zip([0, *cuts], [*cuts, length], strict=True)]


LISTS: dict[str, Callable[[Scene], list[int]]] = {
    **dict.fromkeys(("size", "shape", "sizes"), _size),
    **dict.fromkeys(("split_sizes", "split_size"), _pieces),
    "output_size": _output_size,
    "normalized_shape": lambda scene: list(scene.shape[-scene.sketch.one_of(1, 1, 2, 3) :]),
    "pad": _pad,
}
BY_TYPE: dict[str, Callable[[Scene, str], Any]] = {
    "Tensor": _tensor,
    "Tensor[]": lambda scene, _: tensors.several(scene),
    "Tensor?[]": lambda scene, _: tensors.indices(scene),
    "Scalar": _scalar,
    "float": _float,
    "float[]": _floats,
    "int": _integer,
    "bool": lambda scene, _: scene.sketch.chance(0.5),
    "str": lambda scene, name: scene.sketch.one_of(*WORDS.get(name, ())),
    "ScalarType": lambda scene, _: TorchName(scene.sketch.one_of(*DTYPES)),
    "MemoryFormat": lambda scene, _: TorchName(
        scene.sketch.one_of("contiguous_format", "preserve_format", "channels_last")
    ),
}
