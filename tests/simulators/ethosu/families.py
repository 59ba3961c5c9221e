"""Random graphs for each family of operations.

Each function draws only what Vela can compile for the NPU, and stays clear of the defects that
test_vela_defects.py records.
"""

import math

import numpy as np
import tosa_serializer as ts

from tests.simulators.ethosu.graphs import PROPAGATE, Graph, Tensor, tosa_type

WORD_LIMITS = (-(2**29), 2**29)


def _narrow_type(g: Graph) -> str:
    return g.pick("int8", "int8", "int16")


def _zero_point(g: Graph, dtype: str) -> int:
    return g.between(-128, 127) if dtype == "int8" else 0


def _rounding(g: Graph) -> str:
    return g.pick("SINGLE_ROUND", "DOUBLE_ROUND")


def _shape(g: Graph, rank: int | None = None) -> list[int]:
    rank = rank or g.between(1, 4)
    return [g.between(1, 5) for _ in range(rank - 1)] + [g.between(1, 40)]


def _broadcastable(g: Graph) -> list[list[int]]:
    shape = _shape(g)
    smaller = g.pick(shape, [1] * len(shape), [g.pick(1, size) for size in shape])
    return g.pick([shape, smaller], [smaller, shape])


def _operands(g: Graph, dtype: str, limits=None, second_limits=None) -> list[Tensor]:
    """Two operands, of which one may be a constant."""
    constant = g.pick(None, 0, 1)
    ranges = limits, second_limits or limits
    return [
        g.constant(g.random(shape, dtype, ranges[index]), dtype)
        if index == constant
        else g.input(shape, dtype, ranges[index])
        for index, shape in enumerate(_broadcastable(g))
    ]


def _weights(g: Graph, shape: list[int]) -> np.ndarray:
    """Each distribution leads Vela to another encoding."""
    weights = g.random(shape, "int8", (-127, 127))
    kind = g.pick("uniform", "normal", "pruned", "2:4", "4 values", "16 values")
    if kind == "normal":
        return g.rng.normal(0, g.pick(2, 20), shape).clip(-127, 127).astype(np.int8)
    if kind == "pruned":
        return weights * (g.rng.random(shape) < g.pick(0.05, 0.3))
    if kind == "2:4":
        return weights * (np.arange(shape[-1]) % 4 % 3 == 0)
    if kind.endswith("values"):
        return g.rng.choice([0, *g.random([int(kind.split()[0]) - 1], "int8", (-127, 127))], shape)
    return weights


def _requantize(
    g: Graph, sums: Tensor, dtype: str, terms: int, *, per_channel=True, clamp=True
) -> Tensor:
    """Scales sums of products so that few of them saturate."""
    channels = g.pick(1, sums.shape[-1]) if per_channel else 1
    scales = g.rng.uniform(0.5, 1, channels) / (100 * math.sqrt(terms))
    rounding = "SINGLE_ROUND" if sums.dtype == "int48" else _rounding(g)
    result = g.rescale(
        sums, dtype, scales, zero_points=(0, _zero_point(g, dtype) // 4), rounding=rounding
    )
    return g.clamp(result, -60, 100) if clamp and g.pick(False, True) else result


def _window(g: Graph, kernel: list[int], stride: list[int], dilation=(1, 1), *, padded=True):
    """An input size and a padding that the kernel covers exactly."""
    size, pad = [], []
    for taps, step, gap in zip(kernel, stride, dilation, strict=True):
        extent = (taps - 1) * gap + 1
        before, after = (g.between(0, (extent - 1) // 2) * padded for _ in range(2))
        size.append(g.between(0, 6) * step + extent - before - after)
        pad += [before, after]
    return size, pad


def _convolve(
    g: Graph,
    name: str,
    weight_shape: list[int],
    kernel: list[int],
    depth: int,
    strides=(1, 1, 2, 3),
):
    stride = [g.pick(*strides) for _ in kernel]
    dilation = [g.pick(1, 1, 2, 3) for _ in kernel]
    size, pad = _window(g, kernel, stride, dilation)
    x = g.input([1, *size, depth], _narrow_type(g))
    weights = g.constant(_weights(g, weight_shape), "int8")
    zero_point = _zero_point(g, x.dtype)
    sums = g.convolve(
        name, x, weights, pad=pad, stride=stride, dilation=dilation, zero_point=zero_point
    )
    return [_requantize(g, sums, x.dtype, math.prod(weight_shape) // sums.shape[-1])]


def convolution(g: Graph, u85: bool) -> list[Tensor]:
    kernel = [g.pick(1, 1, 2, 3, 3, 5, 9) for _ in range(2)]
    depth = g.pick(1, 3, 8, 20, 64, 72, 136)
    return _convolve(g, "CONV2D", [g.between(1, 80), *kernel, depth], kernel, depth)


def depthwise(g: Graph, u85: bool) -> list[Tensor]:
    kernel = [g.pick(1, 2, 3, 3, 5, 9) for _ in range(2)]
    depth, multiplier = g.pick((g.between(1, 150), 1), (g.between(1, 4), g.between(1, 3)))
    return _convolve(g, "DEPTHWISE_CONV2D", [*kernel, depth, multiplier], kernel, depth)


def large_kernel(g: Graph, u85: bool) -> list[Tensor]:
    kernel, depth = list(g.rng.permutation([g.pick(1, 3), g.pick(17, 33, 70)])), g.pick(1, 3, 20)
    name, shape = g.pick(
        ("CONV2D", [g.between(1, 20), *kernel, depth]), ("DEPTHWISE_CONV2D", [*kernel, depth, 1])
    )
    return _convolve(g, name, shape, kernel, depth)


def convolution_3d(g: Graph, u85: bool) -> list[Tensor]:
    kernel, depth = [g.between(1, 3) for _ in range(3)], g.between(1, 12)
    return _convolve(g, "CONV3D", [g.between(1, 12), *kernel, depth], kernel, depth)


def fully_connected(g: Graph, u85: bool) -> list[Tensor]:
    depth = g.between(1, 300)
    x = g.input([g.pick(1, 1, 3, 16), 1, 1, depth], _narrow_type(g))
    weights = g.constant(_weights(g, [g.between(1, 300), 1, 1, depth]), "int8")
    sums = g.convolve("CONV2D", x, weights, zero_point=_zero_point(g, x.dtype))
    return [_requantize(g, sums, x.dtype, depth, clamp=x.shape[0] == 1)]


def transposed_convolution(g: Graph, u85: bool) -> list[Tensor]:
    x = g.input([1, g.between(2, 6), g.between(2, 6), g.between(1, 20)], "int8")
    kernel, stride, depth = g.between(2, 4), g.between(1, 2 + u85), g.between(1, 20)
    crop = g.between(0, (kernel - 1) // 2)
    size = [(extent - 1) * stride + kernel - 2 * crop for extent in x.shape[1:3]]
    operands = [
        x,
        g.constant(_weights(g, [depth, kernel, kernel, x.shape[3]]), "int8"),
        g.constant(g.random([depth], "int16"), "int32"),
        g.constant(_zero_point(g, "int8"), "int8"),
        g.constant(0, "int8"),
    ]
    attributes = [-crop] * 4, [stride] * 2, False, tosa_type("int32")
    sums = g.op("TRANSPOSE_CONV2D", operands, [1, *size, depth], "int32", *attributes)
    return [_requantize(g, sums, "int8", kernel * x.shape[3])]


def variable_weights(g: Graph, u85: bool) -> list[Tensor]:
    kernel, stride = ([g.between(1, 3) for _ in range(2)] for _ in range(2))
    size, pad = _window(g, kernel, stride)
    x = g.input([1, *size, g.between(1, 20)], "int8")
    weights = g.input([g.between(1, 20), *kernel, x.shape[3]], "int8", (-127, 127))
    sums = g.convolve(
        "CONV2D", x, weights, pad=pad, stride=stride, zero_point=_zero_point(g, "int8")
    )
    return [_requantize(g, sums, "int8", math.prod(weights.shape[1:]), per_channel=False)]


def matmul(g: Graph, u85: bool) -> list[Tensor]:
    dtype = _narrow_type(g) if u85 else "int8"
    batch, rows, inner, columns = g.between(1, 3), *(g.between(1, 24) for _ in range(3))
    operands = [g.input([batch, rows, inner], dtype), g.input([batch, inner, columns], dtype)]
    operands += [g.constant(_zero_point(g, dtype), dtype) for _ in range(2)]
    sums = g.op("MATMUL", operands, [batch, rows, columns], "int32" if dtype == "int8" else "int48")
    terms = inner if dtype == "int8" else inner << 16
    return [_requantize(g, sums, dtype, terms, per_channel=False)]


def pooling(g: Graph, u85: bool) -> list[Tensor]:
    kernel = [g.pick(1, 2, 3, 3, 8, 11) for _ in range(2)]
    return _pool(g, kernel, [g.between(1, 3) for _ in kernel], u85 or max(kernel) <= 8)


def long_strides(g: Graph, u85: bool) -> list[Tensor]:
    """Vela splits these into passes that keep the accumulators, and some see only padding."""
    kernel = [g.between(3, 9) for _ in range(2)]
    if g.pick(False, True):
        return _convolve(g, "CONV2D", [g.between(1, 20), *kernel, 5], kernel, 5, strides=(4, 5))
    return _pool(g, kernel, [g.between(4, 7) for _ in kernel], may_pad=True)


def _pool(g: Graph, kernel: list[int], stride: list[int], may_pad: bool) -> list[Tensor]:
    size, pad = _window(g, kernel, stride, padded=may_pad and g.pick(False, True, True))
    x = g.input([1, *size, g.between(1, 40)], _narrow_type(g))
    zero_points = _zero_point(g, x.dtype), _zero_point(g, x.dtype)
    return [
        g.pool(name, x, kernel, stride=stride, pad=pad, zero_points=zero_points)
        for name in ("MAX_POOL2D", "AVG_POOL2D")
    ]


def reduction(g: Graph, u85: bool) -> list[Tensor]:
    shape = _shape(g)
    axis = g.between(0, len(shape) - 1)
    x = g.input(shape, g.pick("int8", "int16", *["int32"] * u85))
    outputs = [
        g.reduce("REDUCE_MAX", x, axis),
        g.reduce("REDUCE_MIN", x, axis),
        g.reduce("REDUCE_SUM", g.input(shape, "int32", (-(2**24), 2**24)), axis),
    ]
    if u85:
        flags = g.given(g.rng.random(shape) < g.pick(0.1, 0.9))
        outputs += [g.reduce("REDUCE_ALL", flags, axis), g.reduce("REDUCE_ANY", flags, axis)]
    return outputs


def argmax(g: Graph, u85: bool) -> list[Tensor]:
    shape = _shape(g, g.between(2, 4) if u85 else 3)
    axis = g.between(0, len(shape) - 1) if u85 else 2
    x = g.input(shape, _narrow_type(g) if u85 else "int8", g.pick(None, (-2, 2)))
    return [g.op("ARGMAX", [x], np.delete(shape, axis), "int32", axis, PROPAGATE)]


def quantized_arithmetic(g: Graph, u85: bool) -> list[Tensor]:
    """Rescale, operate, rescale: what ExecuTorch emits, and Vela fuses into one operation."""
    dtype, name = _narrow_type(g), g.pick("ADD", "SUB", "MUL", *["MAXIMUM"] * u85)
    gain = 2.0 ** (19 if dtype == "int8" else 14)
    scales = (
        [1, 1]
        if name == "MUL"
        else g.rng.permutation([gain, gain * g.pick(1, g.rng.uniform(0.1, 1))])
    )
    a, b = (
        g.rescale(x, "int32", scale, zero_points=(_zero_point(g, dtype), 0))
        for x, scale in zip(_operands(g, dtype), scales, strict=True)
    )
    if name == "MUL":
        result, gain = g.multiply(a, b), np.iinfo(dtype).max
    else:
        result = g.elementwise(name, a, b, attributes=[PROPAGATE] * (name == "MAXIMUM"))
    scale, zero_points = g.rng.uniform(0.3, 1) / gain, (0, _zero_point(g, dtype))
    return [g.rescale(result, dtype, scale, zero_points=zero_points, rounding=_rounding(g))]


def word_arithmetic(g: Graph, u85: bool) -> list[Tensor]:
    a, b = _operands(g, "int32", WORD_LIMITS)
    x = g.input(_shape(g), "int32", g.pick((-300, 300), WORD_LIMITS))
    outputs = [
        g.elementwise("ADD", a, b),
        g.elementwise("SUB", a, b),
        g.multiply(a, b, shift=g.between(28, 31)),
        g.elementwise("CLZ", x),
    ]
    if u85:
        divisors = g.pick((1, 300), (-300, -1))
        outputs += [
            g.elementwise("MINIMUM", a, b, attributes=[PROPAGATE]),
            g.elementwise("ABS", x),
            g.multiply(a, b),
            g.elementwise("INTDIV", *_operands(g, "int32", WORD_LIMITS, divisors)),
        ]
    return outputs


def shifts(g: Graph, u85: bool) -> list[Tensor]:
    dtype = g.pick("int8", "int16", "int32") if u85 else "int32"
    operands = _operands(g, dtype, None, (0, np.iinfo(dtype).bits - 1))
    rounds = g.pick(True, not u85)
    outputs = [
        g.elementwise("ARITHMETIC_RIGHT_SHIFT", *operands, attributes=[rounds]),
    ]
    if not u85:
        small = _operands(g, dtype, (-(2**15), 2**15 - 1), (0, 16))
        return [*outputs, g.elementwise("LOGICAL_LEFT_SHIFT", *small)]
    return outputs + [
        g.elementwise(f"LOGICAL_{side}_SHIFT", *operands) for side in ("LEFT", "RIGHT")
    ]


def logic(g: Graph, u85: bool) -> list[Tensor]:
    a, b = _operands(g, "int32", (-3, 3))
    first, second = (
        g.elementwise(g.pick("EQUAL", "GREATER", "GREATER_EQUAL"), *pair, dtype="bool")
        for pair in ((a, b), (b, a))
    )
    flags = g.elementwise(g.pick("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"), first, second)
    dtype = g.pick("int8", "int16", "int32")
    x, y = (g.input(flags.shape, dtype) for _ in range(2))
    bits = g.elementwise(g.pick("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"), x, y)
    return [
        g.elementwise("LOGICAL_NOT", flags),
        g.elementwise("SELECT", flags, g.elementwise("BITWISE_NOT", bits), y),
    ]


def conversion(g: Graph, u85: bool) -> list[Tensor]:
    types = ["int8", "int16", "int32"]
    source, target = g.pick(*types), g.pick(*types)
    x = g.input(_shape(g), source, WORD_LIMITS if source == "int32" else None)
    ratio = np.iinfo(target).max / np.iinfo(source).max
    scales = g.rng.uniform(0.05, 0.2, g.pick(1, x.shape[-1])) * min(ratio, 1000)
    zero_points = _zero_point(g, source), _zero_point(g, target)
    outputs = [g.rescale(x, target, scales, zero_points=zero_points, rounding=_rounding(g))]

    unsigned = g.pick((True, False), (False, True))
    outputs.append(g.rescale(g.input(x.shape, "int8"), "int8", 0.7, unsigned=unsigned))
    if u85:
        source, target = g.rng.choice([*types, "bool"], 2, replace=False)
    else:
        source, target = g.pick(("int8", "int16"), ("int8", "int32"), ("int16", "int32"))
    return [*outputs, g.elementwise("CAST", g.input(x.shape, source), dtype=target)]


def tables(g: Graph, u85: bool) -> list[Tensor]:
    """More tables than the NPU has room for."""
    x = g.input(_shape(g), _narrow_type(g))
    if x.dtype == "int16":
        return [g.table(x), g.rescale(g.table(x), "int16", 2.0**-7)]
    outputs = [x]
    for _ in range(g.between(1, 10)):
        outputs.append(g.table(outputs[-1]))
    return outputs[1:]


def resize(g: Graph, u85: bool) -> list[Tensor]:
    x = g.input([1, g.between(2, 9), g.between(2, 9), g.between(1, 20)], _narrow_type(g))
    bilinear = g.pick(False, u85)
    factor = g.pick(2, 4, 8)
    scale, offset, border, size = [], [], [], []
    for extent in x.shape[1:3]:
        up, down, start = factor, 1, 0
        if u85:
            up, down = g.between(1, 12), g.between(1, 6)
            start = g.between(-up, up - 1)
        size.append(((extent - 1) * up - start) // down + 1)
        scale += [up, down]
        offset.append(start)
        border.append((size[-1] - 1) * down - (extent - 1) * up + start)
    operands = [x, g.shape(scale), g.shape(offset), g.shape(border)]
    shape = [1, *size, x.shape[3]]
    if not bilinear:
        return [g.op("RESIZE", operands, shape, x.dtype, ts.ResizeMode.NEAREST)]
    wide = "int32" if x.dtype == "int8" else "int48"
    sums = g.op("RESIZE", operands, shape, wide, ts.ResizeMode.BILINEAR)
    return [g.rescale(sums, x.dtype, 1 / (scale[0] * scale[2]))]


def data_movement(g: Graph, u85: bool) -> list[Tensor]:
    x = g.input(_shape(g), g.pick("int8", "int16", *["int32"] * u85))
    rank = len(x.shape)
    axis = g.between(0, rank - 1)
    start = [g.between(0, size - 1) for size in x.shape]
    padding = g.random([rank, 2], "int8", (0, 2))
    pad = [x, g.shape(padding.ravel()), g.constant(g.between(-9, 9), x.dtype)]
    repeats = g.random([rank], "int8", (1, 2))
    reversible = u85 or axis < rank - 1
    return [
        g.transpose(x, g.rng.permutation(rank)),
        *([g.op("REVERSE", [x], x.shape, x.dtype, axis)] if reversible else []),
        g.slice(
            x, start, [g.between(1, size - at) for size, at in zip(x.shape, start, strict=True)]
        ),
        g.op("PAD", pad, x.shape + padding.sum(1), x.dtype),
        g.op("TILE", [x, g.shape(repeats)], x.shape * repeats, x.dtype),
        g.concatenate(x, g.input(x.shape, x.dtype), axis),
    ]


def gather_and_scatter(g: Graph, u85: bool) -> list[Tensor]:
    values = g.input(_shape(g, 3), g.pick("int8", "int16", "int32"))
    batch, rows, depth = values.shape
    picks = g.input([batch, g.between(1, 9)], "int32", (0, rows - 1))
    count = g.between(1, rows)
    places = g.given(np.array([g.rng.permutation(rows)[:count] for _ in range(batch)], np.int32))
    updates = g.input([batch, count, depth], values.dtype)
    return [
        g.op("GATHER", [values, picks], [*picks.shape, depth], values.dtype),
        g.op("SCATTER", [values, places, updates], values.shape, values.dtype),
    ]


def condition(g: Graph, u85: bool) -> list[Tensor]:
    shape = _shape(g)
    flag = g.input([1], "bool")
    a, b = (g.input(shape, "int32", WORD_LIMITS) for _ in range(2))
    return g.control_flow(
        "COND_IF",
        [flag, a, b],
        [a],
        lambda a, b: [g.elementwise("ADD", a, b)],
        lambda a, b: [g.elementwise("SUB", a, b)],
    )


def loop(g: Graph, u85: bool) -> list[Tensor]:
    carried = [g.input([1], "int32", (0, 6)), g.input(_shape(g), "int32", (-999, 999))]
    return g.control_flow(
        "WHILE_LOOP",
        carried,
        carried,
        lambda n, x: [g.elementwise("GREATER", n, g.constant(0, "int32"), dtype="bool")],
        lambda n, x: [g.elementwise("SUB", n, g.constant(1, "int32")), g.elementwise("ADD", x, x)],
    )


def network(g: Graph, u85: bool) -> list[Tensor]:
    """Layers that Vela can cut into stripes and pass through rolling buffers."""
    x = g.input([1, g.between(24, 40), g.between(24, 40), g.between(3, 8)], "int8")
    for _ in range(g.between(3, 5)):
        depth = x.shape[3]
        name, shape = g.pick(
            ("CONV2D", [g.between(8, 48), 3, 3, depth]), ("DEPTHWISE_CONV2D", [3, 3, depth, 1])
        )
        stride = [g.pick(1, 1, 1 + size % 2) for size in x.shape[1:3]]
        weights = g.constant(_weights(g, shape), "int8")
        sums = g.convolve(name, x, weights, pad=[1] * 4, stride=stride, zero_point=g.between(-9, 9))
        y = _requantize(g, sums, "int8", math.prod(shape) // sums.shape[3])
        if y.shape == x.shape:
            terms = (g.rescale(term, "int32", gain) for term, gain in ((x, 2**19), (y, 400_000)))
            y = g.rescale(g.elementwise("ADD", *terms), "int8", 0.6 / 2**19)
        x = g.table(y) if g.pick(False, True) else y
    return [x]


EVERY_NPU = (
    convolution,
    depthwise,
    large_kernel,
    fully_connected,
    transposed_convolution,
    matmul,
    pooling,
    reduction,
    argmax,
    quantized_arithmetic,
    word_arithmetic,
    shifts,
    conversion,
    tables,
    resize,
    data_movement,
    network,
)
U85_ONLY = (
    variable_weights,
    convolution_3d,
    long_strides,
    logic,
    gather_and_scatter,
    condition,
    loop,
)
