"""Random valid calls of every operator.

A generator takes a `Draw`, the input types and the output type, and gives the operands, the
output's shape and the attributes.
"""

import math
import zlib

import ml_dtypes
import numpy as np

from oprig_simulators.tosa.dtypes import (
    BOOL,
    FP8S,
    FP16,
    INT8,
    INT16,
    INT32,
    INTEGERS,
    SHAPE,
    widen,
)
from tests.simulators.tosa.graphs import Call, rescale_attributes, value


class Draw:
    def __init__(self, *seed, whole_terms=True):
        self.rng = np.random.default_rng(zlib.crc32(repr(seed).encode()))
        self.whole_terms = whole_terms

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.choice(False, True)

    def shape(self, least_rank=0):
        return tuple(self.integers(1, 4, self.integer(least_rank, 6)))

    def nan_mode(self):
        return {"nan_mode": self.choice("PROPAGATE", "IGNORE")}

    def between(self, type_, shape, low, high):
        if type_.is_float:
            return value(type_, self.rng.uniform(low, high, shape))
        if type_ is not BOOL:
            low, high = max(low, type_.minimum), min(high, type_.maximum)
        return value(type_, self.rng.integers(low, high, shape, endpoint=True))

    def tensor(self, type_, shape, bits=64):
        """Values of all magnitudes and the type's special ones; integers of at most `bits` bits."""
        if type_ is BOOL:
            return self.between(BOOL, shape, 0, 1)
        if type_.is_float:
            info = ml_dtypes.finfo(type_.dtype)
            special = [0.0, -0.0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan, info.max, info.min]
            values = self.rng.normal(size=shape) * 4.0 ** self.rng.integers(-3, 4, shape)
        else:
            bits = min(bits, type_.bits)
            low, high = max(-(1 << (bits - 1)), type_.minimum), (1 << (bits - 1)) - 1
            special = [0, -1, low, high]
            values = self.rng.integers(low, high, shape) >> self.rng.integers(
                0, 1 + bits // 2, shape
            )
        specials = self.rng.choice(np.array(special, np.asarray(values).dtype), shape)
        return value(type_, np.where(self.rng.random(shape) < 0.15, specials, values))

    def terms(self, type_, shape, bits=64):
        """Like `tensor`, but floats are small. If they are whole too, no order of sums rounds."""
        if not type_.is_float:
            return self.tensor(type_, shape, bits)
        values = self.rng.uniform(-2.5, 2.5, shape)
        return value(type_, np.rint(values) if self.whole_terms else values)

    def zero_point(self, type_):
        return self.tensor(INT8, (1,)) if type_ is INT8 else value(type_, [0])

    def broadcasting(self, shape, count):
        """`count` shapes that broadcast to `shape`."""
        owners = self.integers(0, count - 1, len(shape))
        return [
            tuple(
                n if owner == i or self.flag() else 1
                for n, owner in zip(shape, owners, strict=True)
            )
            for i in range(count)
        ]


def elementwise(bits=64, attributes=lambda draw: {}):
    def generate(draw, types, out_t):
        shape = draw.shape()
        shapes = draw.broadcasting(shape, len(types))
        operands = [draw.tensor(*pair, bits) for pair in zip(types, shapes, strict=True)]
        return operands, shape, attributes(draw)

    return generate


def shift(attributes=lambda draw: {}):
    def generate(draw, types, out_t):
        (x, amount), shape, _ = elementwise()(draw, types, out_t)
        amount = draw.between(amount.type, amount.array.shape, 0, amount.type.bits - 1)
        return [x, amount], shape, attributes(draw)

    return generate


def mul(draw, types, out_t):
    amount = draw.choice(0, draw.integer(1, 62)) if types[0] is INT32 else 0
    bits = 15 + amount // 2 if amount else 32
    operands, shape, _ = elementwise(bits)(draw, types[:2], out_t)
    return [*operands, value(types[2], [amount])], shape, {}


def cast(draw, types, out_t):
    x = draw.tensor(types[0], draw.shape())
    if x.type.is_float and out_t in INTEGERS:
        x = value(x.type, np.where(np.isnan(widen(x.array)), 3.5, widen(x.array)))
    return [x], x.array.shape, {}


def intdiv(draw, types, out_t):
    (a, b), shape, _ = elementwise(31)(draw, types, out_t)
    divisor = widen(b.array) // draw.choice(1, 1 << 20)
    return [a, value(b.type, np.where(divisor == 0, 3, divisor))], shape, {}


def pow_(draw, types, out_t):
    shape = draw.shape()
    base, exponent = draw.broadcasting(shape, 2)
    return [draw.between(types[0], base, 1, 9), draw.between(types[1], exponent, -4, 4)], shape, {}


def negate(draw, types, out_t):
    x = draw.tensor(types[0], draw.shape(), bits=31)
    return [x, *map(draw.zero_point, types[1:])], x.array.shape, {}


def clamp(draw, types, out_t):
    x = draw.tensor(types[0], draw.shape())
    low, high = sorted(draw.between(x.type, (2,), -100, 100).array)
    bounds = {"min_val": list(low.tobytes()), "max_val": list(high.tobytes())}
    return [x], x.array.shape, bounds | draw.nan_mode()


def table(draw, types, out_t):
    x = draw.tensor(types[0], draw.shape())
    return [x, draw.tensor(types[1], (256 if x.type is INT8 else 513,), bits=15)], x.array.shape, {}


def rescale(draw, types, out_t):
    in_t, mul_t = types[:2]
    scale32, shape = mul_t is INT32, draw.shape()
    per_channel = bool(shape) and draw.flag()
    unsigned = draw.choice("", "input", "output") if max(in_t.bits, out_t.bits) <= 16 else ""
    channels = (shape[-1] if per_channel else 1,)
    # A shift that leaves about as many bits as the output has.
    bits = draw.integer(8, 44) if in_t.bits > 16 else in_t.bits
    least = max(min(bits, in_t.bits) + mul_t.bits - out_t.bits + 1, bits + 2 if scale32 else 2)

    def zero_point(type_, side):
        if type_ is INT16 and unsigned == side:
            return value(INT16, [draw.choice(0, -32768)])
        return draw.zero_point(type_)

    operands = [
        draw.tensor(in_t, shape, bits),
        draw.between(mul_t, channels, 0, mul_t.maximum),
        draw.between(types[2], channels, min(least, 62), min(least + 3, 62)),
        zero_point(types[3], "input"),
        zero_point(types[4], "output"),
    ]
    attributes = rescale_attributes(
        scale32=scale32,
        rounding_mode="DOUBLE_ROUND" if scale32 and draw.flag() else "SINGLE_ROUND",
        per_channel=per_channel,
        input_unsigned=unsigned == "input",
        output_unsigned=unsigned == "output",
    )
    return operands, shape, attributes


def acc_type(draw, in_t, int16="INT48"):
    if in_t is FP16:
        return draw.choice("FP16", "FP32")
    if in_t.is_float:
        return "FP16" if in_t in FP8S else "FP32"
    return int16 if in_t is INT16 else "INT32"


def sliding(draw, extents, largest_pads):
    """Input sizes, output sizes, padding and strides for windows of these extents."""
    in_sizes, out_sizes, pad, strides = [], [], [], []
    for extent, largest_pad in zip(extents, largest_pads, strict=True):
        in_size = 0
        while in_size < 1:
            padding = draw.integers(0, largest_pad, 2)
            stride, out_size = draw.integer(1, 3), draw.integer(1, 5)
            in_size = (out_size - 1) * stride + extent - sum(padding)
        in_sizes.append(in_size)
        out_sizes.append(out_size)
        pad += padding
        strides.append(stride)
    return in_sizes, out_sizes, pad, strides


def _convolution_operands(draw, types, input_shape, weight_shape, out_channels):
    return [
        draw.terms(types[0], input_shape),
        draw.terms(types[1], weight_shape),
        draw.terms(types[2], (draw.choice(1, out_channels, out_channels),), bits=24),
        *map(draw.zero_point, types[3:]),
    ]


def convolution(axes, depthwise=False):
    def generate(draw, types, out_t):
        batch, channels, out_channels = draw.integers(1, 3, 3)
        kernel, dilation = draw.integers(1, 3, axes), draw.integers(1, 2, axes)
        extents = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
        in_sizes, out_sizes, pad, stride = sliding(draw, extents, [3] * axes)
        weight = (out_channels, *kernel, channels)
        if depthwise:
            weight, out_channels = (*kernel, channels, out_channels), channels * out_channels
        input_shape = (batch, *in_sizes, channels)
        operands = _convolution_operands(draw, types, input_shape, weight, out_channels)
        attributes = {"pad": pad, "stride": stride, "dilation": dilation, "local_bound": False}
        attributes["acc_type"] = acc_type(draw, types[0])
        return operands, (batch, *out_sizes, out_channels), attributes

    return generate


def transpose_conv2d(draw, types, out_t):
    batch, channels, out_channels = draw.integers(1, 3, 3)
    out_sizes = [0]
    while min(out_sizes) < 1:
        in_sizes, kernel, stride = (draw.integers(1, 4, 2) for _ in range(3))
        out_pad = [draw.integer(1 - size, 2) for size in kernel for _ in range(2)]
        out_sizes = [
            (in_sizes[axis] - 1) * stride[axis]
            + sum(out_pad[2 * axis : 2 * axis + 2])
            + kernel[axis]
            for axis in range(2)
        ]
    shapes = (batch, *in_sizes, channels), (out_channels, *kernel, channels)
    attributes = {"out_pad": out_pad, "stride": stride, "local_bound": False}
    attributes["acc_type"] = acc_type(draw, types[0])
    operands = _convolution_operands(draw, types, *shapes, out_channels)
    return operands, (batch, *out_sizes, out_channels), attributes


def _pool(draw):
    batch, channels = draw.integers(1, 3, 2)
    kernel = draw.integers(1, 6, 2)
    in_sizes, out_sizes, pad, stride = sliding(draw, kernel, [size - 1 for size in kernel])
    attributes = {"kernel": kernel, "stride": stride, "pad": pad}
    return (batch, *in_sizes, channels), (batch, *out_sizes, channels), attributes


def max_pool2d(draw, types, out_t):
    input_shape, shape, attributes = _pool(draw)
    return [draw.tensor(types[0], input_shape)], shape, attributes | draw.nan_mode()


def avg_pool2d(draw, types, out_t):
    input_shape, shape, attributes = _pool(draw)
    operands = [draw.terms(types[0], input_shape), *map(draw.zero_point, types[1:])]
    return operands, shape, attributes | {"acc_type": acc_type(draw, types[0], int16="INT32")}


def matmul(draw, types, out_t):
    batch, height, channels, width = draw.integers(1, 6, 4)
    a = draw.terms(types[0], (batch, height, channels))
    b = draw.terms(types[1], (batch, channels, width), bits=13)
    return [a, b, *map(draw.zero_point, types[2:])], (batch, height, width), {}


def fft(draw, types, out_t):
    batch, height, width = draw.integer(1, 2), 1 << draw.integer(0, 3), 1 << draw.integer(0, 3)
    operands = [draw.between(type_, (batch, height, width), -1, 1) for type_ in types]
    if len(types) == 1:
        return operands, (batch, height, width // 2 + 1), {"local_bound": False}
    return operands, (batch, height, width), {"inverse": draw.flag(), "local_bound": False}


def reduction(values=Draw.tensor, *, nan_mode=False, kept=(1,)):
    def generate(draw, types, out_t):
        shape = draw.shape(least_rank=1)
        axis = draw.integer(0, len(shape) - 1)
        attributes = {"axis": axis} | (draw.nan_mode() if nan_mode else {})
        return (
            [values(draw, types[0], shape)],
            (*shape[:axis], *kept, *shape[axis + 1 :]),
            attributes,
        )

    return generate


def summands(draw, type_, shape):
    return draw.terms(type_, shape, bits=29)


def concat(draw, types, out_t):
    shape = draw.shape(least_rank=1)
    axis, sizes = draw.integer(0, len(shape) - 1), draw.integers(1, 3, draw.integer(1, 4))
    before, after = shape[:axis], shape[axis + 1 :]
    operands = [draw.tensor(out_t, (*before, size, *after)) for size in sizes]
    return operands, (*before, sum(sizes), *after), {"axis": axis}


def pad(draw, types, out_t):
    shape = draw.shape(least_rank=1)
    padding = draw.integers(0, 2, 2 * len(shape))
    operands = [draw.tensor(types[0], shape), value(SHAPE, padding), draw.tensor(types[2], (1,))]
    return operands, tuple(np.add(shape, padding[::2]) + padding[1::2]), {}


def reshape(draw, types, out_t):
    shape = draw.shape()
    new_shape = draw.choice(shape[::-1], (math.prod(shape),), tuple(n for n in shape if n > 1))
    return [draw.tensor(types[0], shape), value(SHAPE, new_shape)], new_shape, {}


def reverse(draw, types, out_t):
    shape = draw.shape(least_rank=1)
    return [draw.tensor(types[0], shape)], shape, {"axis": draw.integer(0, len(shape) - 1)}


def slice_(draw, types, out_t):
    shape = draw.shape(least_rank=1)
    size = [draw.integer(1, n) for n in shape]
    start = [draw.integer(0, room) for room in np.subtract(shape, size)]
    return [draw.tensor(types[0], shape), value(SHAPE, start), value(SHAPE, size)], tuple(size), {}


def tile(draw, types, out_t):
    shape = draw.shape(least_rank=1)
    multiples = draw.integers(1, 2, len(shape))
    operands = [draw.tensor(types[0], shape), value(SHAPE, multiples)]
    return operands, tuple(np.multiply(shape, multiples)), {}


def transpose(draw, types, out_t):
    shape = draw.shape(least_rank=1)
    perms = draw.rng.permutation(len(shape)).tolist()
    return [draw.tensor(types[0], shape)], tuple(shape[axis] for axis in perms), {"perms": perms}


def gather(draw, types, out_t):
    batch, rows, count, channels = draw.integers(1, 5, 4)
    indices = draw.between(types[1], (batch, count), 0, rows - 1)
    return [draw.tensor(types[0], (batch, rows, channels)), indices], (batch, count, channels), {}


def scatter(draw, types, out_t):
    shape = batch, rows, channels = tuple(draw.integers(1, 5, 3))
    count = draw.integer(1, rows)
    indices = value(types[1], [draw.rng.permutation(rows)[:count] for _ in range(batch)])
    updates = draw.tensor(types[2], (batch, count, channels))
    return [draw.tensor(types[0], shape), indices, updates], shape, {}


def resize(draw, types, out_t):
    batch, channels = draw.integers(1, 2, 2)
    in_sizes = draw.integers(1, 6, 2)
    scale, offsets, borders, out_sizes = [], [], [], []
    for size in in_sizes:
        travel, scale_d = -1, 1
        while travel < 0 or travel % scale_d:
            scale_n, scale_d = draw.integers(1, 7, 2)
            offset, border = draw.integer(-scale_n, scale_n), draw.integer(-scale_n, scale_n - 1)
            travel = (size - 1) * scale_n - offset + border
        scale += [scale_n, scale_d]
        offsets.append(offset)
        borders.append(border)
        out_sizes.append(travel // scale_d + 1)
    nearest = draw.flag() if out_t.is_float else out_t is types[0]
    shape = (batch, *in_sizes, channels)
    # One sign, so that the error of an interpolation is small against its result.
    is_rounded = out_t.is_float and not nearest
    x = draw.between(types[0], shape, 1, 2) if is_rounded else draw.tensor(types[0], shape)
    operands = [x, *(value(SHAPE, values) for values in (scale, offsets, borders))]
    return operands, (batch, *out_sizes, channels), {"mode": "NEAREST" if nearest else "BILINEAR"}


_UNRESTRICTED = """
    BITWISE_AND BITWISE_NOT BITWISE_OR BITWISE_XOR CEIL CLZ COS EQUAL ERF EXP FLOOR GREATER
    GREATER_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGICAL_XOR RECIPROCAL RSQRT
    SELECT SIGMOID SIN TANH
"""

GENERATORS = dict.fromkeys(_UNRESTRICTED.split(), elementwise()) | {
    "IDENTITY": elementwise(bits=32),
    "ABS": elementwise(bits=31),
    "ADD": elementwise(bits=31),
    "SUB": elementwise(bits=31),
    "MAXIMUM": elementwise(attributes=Draw.nan_mode),
    "MINIMUM": elementwise(attributes=Draw.nan_mode),
    "ARITHMETIC_RIGHT_SHIFT": shift(lambda draw: {"round": draw.flag()}),
    "LOGICAL_LEFT_SHIFT": shift(),
    "LOGICAL_RIGHT_SHIFT": shift(),
    "CAST": cast,
    "MUL": mul,
    "INTDIV": intdiv,
    "POW": pow_,
    "NEGATE": negate,
    "CLAMP": clamp,
    "TABLE": table,
    "RESCALE": rescale,
    "CONV2D": convolution(2),
    "CONV3D": convolution(3),
    "DEPTHWISE_CONV2D": convolution(2, depthwise=True),
    "TRANSPOSE_CONV2D": transpose_conv2d,
    "AVG_POOL2D": avg_pool2d,
    "MAX_POOL2D": max_pool2d,
    "MATMUL": matmul,
    "FFT2D": fft,
    "RFFT2D": fft,
    "ARGMAX": reduction(nan_mode=True, kept=()),
    "REDUCE_ALL": reduction(),
    "REDUCE_ANY": reduction(),
    "REDUCE_MAX": reduction(nan_mode=True),
    "REDUCE_MIN": reduction(nan_mode=True),
    "REDUCE_PRODUCT": reduction(summands),
    "REDUCE_SUM": reduction(summands),
    "CONCAT": concat,
    "PAD": pad,
    "RESHAPE": reshape,
    "REVERSE": reverse,
    "SLICE": slice_,
    "TILE": tile,
    "TRANSPOSE": transpose,
    "GATHER": gather,
    "SCATTER": scatter,
    "RESIZE": resize,
}


def random_call(draw, operator, input_types, output_types) -> Call:
    with np.errstate(all="ignore"):
        operands, shape, attributes = GENERATORS[operator](draw, input_types, output_types[0])
    return Call(operator, operands, [(type_, shape) for type_ in output_types], attributes)
