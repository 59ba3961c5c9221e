"""A call's other tensors, by what schemas call them. Each is a guess, which PyTorch may reject."""

import math
from collections.abc import Callable

import torch

from oprig_workers.drawing.scene import Scene
from oprig_workers.drawing.sketch import POSITIVE, Shape, Value, require

WRITTEN = ("values", "source", "src")
KERNELS = (1, 1, 2, 3, 3, 3, 5)


def partner(scene: Scene, dtype: str | None = None, shape: Shape | None = None) -> Value:
    """Mostly one that broadcasts with the subject."""
    sketch = scene.sketch
    dtype = dtype or (sketch.dtype() if sketch.chance(0.12) else scene.dtype)
    own = _spreading(scene, scene.shape) if shape is None else shape
    known = sketch.known(lambda value: (value.shape, value.dtype) == (own, dtype))
    return known or sketch.fresh(own, dtype, constant=sketch.chance(0.35))


def _spreading(scene: Scene, shape: Shape) -> Shape:
    sketch = scene.sketch
    if sketch.chance(0.5):
        return shape
    fewer = shape[sketch.one_of(0, 0, 0, 1, -1, len(shape)) :]
    spread = tuple(sketch.one_of(1, 3) if n == 1 else sketch.one_of(1, n) for n in fewer)
    return (sketch.one_of(1, 2), *spread) if fewer == shape and sketch.chance(0.2) else spread


def _other(scene: Scene) -> Value:
    """`matmul` calls its second factor so."""
    return _factor(scene) if scene.sketch.chance(0.1) else partner(scene)


def _factor(scene: Scene) -> Value:
    sketch = scene.sketch
    before = [value for value in scene.drawn.values() if isinstance(value, Value)][-1].shape
    require(before)
    batch = sketch.one_of(before[:-2], before[:-2], (), _spreading(scene, before[:-2]))
    columns = sketch.one_of(*[(sketch.length(),)] * 3, scene.shape[-1:], scene.shape[-1:], ())
    return partner(scene, shape=(*batch, before[-1], *columns))


def _first_factor(scene: Scene) -> Value:
    sketch = scene.sketch
    rows = scene.shape[:-1] or (sketch.length(),)
    return partner(scene, shape=(*rows, sketch.length()))


def _weight(scene: Scene) -> Value:
    sketch, channels, groups = scene.sketch, scene.channels, scene.drawn.get("groups", 1)
    if normalized := scene.drawn.get("normalized_shape"):
        shape = tuple(normalized)
    elif scene.takes("stride"):
        require(groups > 0)
        kernel = [sketch.one_of(*KERNELS) for _ in scene.shape[2:]]
        kernel = kernel[:1] * len(kernel) if sketch.chance(0.5) else kernel
        each = sketch.length() if groups == 1 else sketch.one_of(1, 1, 2)
        sides = sketch.one_of((groups * each, channels // groups), (channels, each))
        shape = (*sides, *kernel)
    else:
        matrix = (sketch.length(), *scene.shape[-1:])
        shape = sketch.one_of(matrix, matrix, matrix, (channels,), (channels,), (1,), scene.shape)
    return sketch.weight(shape, scene.dtype)


def _bias(scene: Scene) -> Value:
    weight, groups = scene.drawn.get("weight"), scene.drawn.get("groups", 1)
    shape = weight.shape if weight else tuple(scene.drawn.get("normalized_shape", [scene.channels]))
    transposed = tuple(groups * length for length in shape[1:2])
    return scene.sketch.weight(scene.sketch.one_of(shape[:1], shape, transposed), scene.dtype)


def _statistic(scene: Scene) -> Value:
    source = scene.sketch.one_of(*POSITIVE) | {"role": "buffer"}
    return scene.sketch.tensor((scene.channels,), "float32", source, constant=True)


def _index(scene: Scene) -> Value:
    sketch = scene.sketch
    count = sketch.one_of(1, 2, 2, 3, 5, scene.length)
    shapes = (count,), (count,), scene.with_length(count), (2, count), ()
    return _positions(scene, sketch.one_of(*shapes), scene.length)


def _positions(scene: Scene, shape: Shape, length: int) -> Value:
    sketch, count = scene.sketch, math.prod(shape)
    require(length and count)
    if scene.takes(*WRITTEN, "value"):
        # Which of two writes to one place wins is not defined.
        require(count <= length)
        picked = sketch.rng.sample(range(length), count)
    elif computed := sketch.known(lambda v: v.dtype in ("int32", "int64") and not v.constant):
        return computed
    else:
        picked = sketch.rng.choices(range(length), k=count)
    if scene.odd():
        picked = [position - length * sketch.chance(0.6) for position in picked]
    dtype = sketch.one_of("int32", "int32", "int64")
    return sketch.tensor(shape, dtype, {"data": picked}, constant=sketch.chance(0.6))


def indices(scene: Scene) -> list[Value | None]:
    """As in `x[:, rows, columns]`."""
    sketch = scene.sketch
    require(scene.rank)
    axes = scene.shape[: sketch.rng.randint(1, scene.rank)]
    if scene.takes(*WRITTEN) and sketch.chance(0.15):
        return [partner(scene, "bool", axes)]
    shape = sketch.one_of((1,), (2,), (2,), (3,), (2, 2), (2, 1), ())
    return [
        None
        if at < len(axes) - 1 and sketch.chance(0.3)
        else _positions(scene, (1,) if sketch.chance(0.15) else shape, length)
        for at, length in enumerate(axes)
    ]


def _written(scene: Scene) -> Value:
    sketch, shape, index = scene.sketch, scene.shape, scene.drawn.get("index")
    if (listed := scene.drawn.get("indices")) and scene.subject:
        taken = [value and value.tensor for value in listed]
        picked = torch.ops.aten.index.Tensor(scene.subject.tensor, taken)
        shape = _spreading(scene, tuple(picked.shape))
    elif isinstance(index, Value):
        shape = sketch.one_of(index.shape, scene.with_length(index.tensor.numel()))
    elif isinstance(index, int):
        shape = shape[: scene.axis] + shape[scene.axis + 1 :]
    elif scene.takes("dim"):
        shape = scene.with_length(sketch.rng.randint(1, scene.length or 1))
    else:
        shape = _spreading(scene, shape)
    return partner(scene, shape=shape)


def _grid(scene: Scene) -> Value:
    shape = (*scene.shape[:1], scene.sketch.length(), scene.sketch.length(), 2)
    return scene.sketch.tensor(shape, "float32", {"uniform": [-1.2, 1.2]}, constant=False)


def several(scene: Scene) -> list[Value]:
    """The subject, among others that may differ from it along the axis."""
    sketch, parts = scene.sketch, list(filter(None, [scene.subject]))
    for _ in range(sketch.one_of(0, 1, 1, 1, 1, 2, 2, 3)):
        length = sketch.one_of(*[scene.length] * 6, *[sketch.length()] * 5, 0)
        parts.append(partner(scene, shape=scene.with_length(length)))
    sketch.rng.shuffle(parts)
    return parts


BY_NAME: dict[str, Callable[[Scene], Value]] = {
    "other": _other,
    **dict.fromkeys(("mat2", "batch2", "vec"), _factor),
    **dict.fromkeys(("mat1", "batch1", "mat"), _first_factor),
    "weight": _weight,
    "bias": _bias,
    **dict.fromkeys(("running_mean", "running_var"), _statistic),
    **dict.fromkeys(("index", "indices"), _index),
    **dict.fromkeys(("condition", "mask"), lambda scene: partner(scene, "bool")),
    **dict.fromkeys(WRITTEN, _written),
    "grid": _grid,
}
