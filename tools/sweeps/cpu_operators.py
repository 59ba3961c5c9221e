"""A way to draw each operator that TFLite Micro has, where Vela never takes it in that type."""

from typing import Any

import numpy as np

from tools.conformance.tflite.building import Tensor
from tools.conformance.tflite.drawing import Draw, Operator


def _floats(draw: Draw, shape: list[int] | None = None) -> Tensor:
    return draw.input(shape or draw.image(), "float32")


def _in_floats(draw: Draw) -> Tensor:
    x = _floats(draw)
    others = [_floats(draw, list(x.shape))] if draw.operator.startswith("FLOOR_") else []
    return draw.op(draw.operator, [x, *others], draw.like(x))


def _add_n(draw: Draw) -> Tensor:
    x = draw.activation(draw.image())
    others = [
        draw.input(x.shape, x.dtype, x.scale, x.zero_point) for _ in range(draw.between(1, 9))
    ]
    return draw.op("ADD_N", [x, *others], draw.like(x))


def _arg_min(draw: Draw) -> Tensor:
    x = draw.activation(draw.image())
    y = draw.tensor(x.shape[:-1], "int32")
    return draw.op("ARG_MIN", [x, draw.constant([3])], y, "ArgMinOptions", outputType=2)


def _blocks(draw: Draw) -> Tensor:
    _, height, width, depth = draw.image()
    spread, name = [1, 2 * height, 2 * width, depth], draw.operator
    folded = [4, height, width, depth] if "BATCH" in name else [1, height, width, 4 * depth]
    before, after = (spread, folded) if name.startswith("SPACE") else (folded, spread)
    x = draw.activation(before)
    if "BATCH" in name:
        operands = [x, draw.constant([2, 2]), draw.constant([[0, 0], [0, 0]])]
        return draw.op(name, operands, draw.like(x, after))
    options = f"{name.title().replace('_', '')}Options"
    return draw.op(name, [x], draw.like(x, after), options, blockSize=2)


def _broadcast_args(draw: Draw) -> Tensor:
    shapes = [draw.constant(draw.image()), draw.constant([1])]
    return draw.op("BROADCAST_ARGS", shapes, draw.tensor([4], "int32"))


def _broadcast_to(draw: Draw) -> Tensor:
    shape = draw.image()
    x = draw.activation([1, 1, 1, shape[-1]])
    return draw.op("BROADCAST_TO", [x, draw.constant(shape)], draw.like(x, shape))


def _cumsum(draw: Draw) -> Tensor:
    x = draw.activation(draw.image())
    return draw.op("CUMSUM", [x, draw.constant(1)], draw.like(x), "CumsumOptions")


def _dequantize(draw: Draw) -> Tensor:
    x = draw.activation(draw.image())
    return draw.op("DEQUANTIZE", [x], draw.tensor(x.shape, "float32"))


def _update(draw: Draw) -> Tensor:
    x = _floats(draw)
    operands = [x, _floats(draw, [1, 1, 1, x.shape[-1]]), draw.constant([0, 0, 0, 0])]
    return draw.op("DYNAMIC_UPDATE_SLICE", operands, draw.like(x))


def _lookup(draw: Draw) -> Tensor:
    rows, width, count = (draw.between(2, 60) for _ in range(3))
    table, y = _floats(draw, [rows, width]), draw.tensor([count, width], "float32")
    if draw.operator == "GATHER_ND":
        return draw.op("GATHER_ND", [table, draw.constant(np.zeros((count, 1)))], y)
    if draw.operator == "GATHER":
        return draw.op("GATHER", [table, draw.constant(np.zeros(count))], y, "GatherOptions")
    return draw.op("EMBEDDING_LOOKUP", [draw.constant(np.zeros(count)), table], y)


def _fill(draw: Draw) -> Tensor:
    shape = draw.image()
    operands = [draw.constant(shape), draw.input([], "float32")]
    return draw.op("FILL", operands, draw.tensor(shape, "float32"))


def _l2(draw: Draw) -> Tensor:
    x = _floats(draw)
    if draw.operator == "L2_NORMALIZATION":
        return draw.op(draw.operator, [x], draw.like(x), "L2NormOptions")
    window: dict[str, Any] = {"strideW": 1, "strideH": 1, "filterWidth": 2, "filterHeight": 2}
    return draw.op(draw.operator, [x], draw.like(x), "Pool2DOptions", **window)


def _shape(draw: Draw) -> Tensor:
    y = draw.tensor([4], "int32")
    return draw.op("SHAPE", [draw.activation(draw.image())], y, "ShapeOptions", outType=2)


def _svdf(draw: Draw) -> Tensor:
    batch, depth, units, memory = draw.between(1, 4), *(draw.between(2, 200) for _ in range(3))
    x = draw.input([batch, depth], "int8", 0.1)
    features = draw.constant(draw.values([units, depth], "int8"), "int8", 0.01)
    times = draw.constant(draw.values([units, memory], "int16"), "int16", 0.001)
    state = draw.tensor([batch, units * memory], "int16", 0.01, variable=True)
    operands = [x, features, times, draw.constant(np.zeros(units), "int32", 1e-5), state]
    return draw.op("SVDF", operands, draw.like(x, [batch, units]), "SVDFOptions", rank=1)


def _variable(draw: Draw) -> Tensor:
    x, handle = draw.activation(draw.image()), draw.tensor([], "resource")
    draw.op("VAR_HANDLE", [], handle, "VarHandleOptions", sharedName="state")
    old = draw.op("READ_VARIABLE", [handle], draw.like(x))
    draw.effect("ASSIGN_VARIABLE", [handle, x])
    return old


UNARY = "CEIL COS ELU EXP FLOOR LOG LOG_SOFTMAX NEG ROUND SIN SQRT SQUARE ZEROS_LIKE"
BLOCKS = "BATCH_TO_SPACE_ND DEPTH_TO_SPACE SPACE_TO_BATCH_ND SPACE_TO_DEPTH"
OPERATORS: dict[str, Operator] = {
    **dict.fromkeys([*UNARY.split(), "FLOOR_DIV", "FLOOR_MOD"], _in_floats),
    **dict.fromkeys(BLOCKS.split(), _blocks),
    **dict.fromkeys(["EMBEDDING_LOOKUP", "GATHER", "GATHER_ND"], _lookup),
    **dict.fromkeys(["L2_NORMALIZATION", "L2_POOL_2D"], _l2),
    **dict.fromkeys(["VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"], _variable),
    "ADD_N": _add_n,
    "ARG_MIN": _arg_min,
    "BROADCAST_ARGS": _broadcast_args,
    "BROADCAST_TO": _broadcast_to,
    "CUMSUM": _cumsum,
    "DEQUANTIZE": _dequantize,
    "DYNAMIC_UPDATE_SLICE": _update,
    "FILL": _fill,
    "SHAPE": _shape,
    "SVDF": _svdf,
}
