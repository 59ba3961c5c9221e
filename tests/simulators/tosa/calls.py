"""Short ways to write one call of an operator. Each is valid unless an argument makes it not."""

import numpy as np

from oprig_simulators import tosa
from oprig_simulators.tosa.dtypes import INT8, INT16, INT32, INT48, SHAPE
from tests.simulators.tosa.graphs import Call, build, rescale_attributes, value

LOWEST, HIGHEST = INT32.minimum, INT32.maximum


def result(call, simulator=tosa):
    (output,) = simulator.run(*build(call, narrow_int48=simulator is not tosa))
    return output


def ones(type_, *shape):
    return value(type_, np.ones(shape))


def elementwise(operator, type_, *operands, out_t=None, **attributes):
    values = [value(type_, operand) for operand in operands]
    return Call(operator, values, [(out_t or type_, values[0].array.shape)], attributes)


def layout(operator, x, shapes, out_shape, **attributes):
    operands = [x, *(value(SHAPE, values) for values in shapes)]
    return Call(operator, operands, [(x.type, out_shape)], attributes)


def mul(type_, a, b, shift):
    operands = [value(type_, [a]), value(type_, [b]), value(INT8, [shift])]
    return Call("MUL", operands, [(INT32, (1,))])


def rescale(x, multiplier=1 << 30, shift=30, *, types=(INT32, INT32), zps=(0, 0), **changes):
    attributes = rescale_attributes(**changes)
    operands = [
        value(types[0], [x]),
        value(INT32 if attributes["scale32"] else INT16, [multiplier]),
        value(INT8, [shift]),
        *(value(type_, [zp]) for type_, zp in zip(types, zps, strict=True)),
    ]
    return Call("RESCALE", operands, [(types[1], (1,))], attributes)


def convolution(operator, x, weight, out_shape, *, bias=(0,), zps=(0, 0), **changes):
    out_t = {INT8: INT32, INT16: INT48}.get(x.type, x.type)
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    if operator == "TRANSPOSE_CONV2D":
        window = {"out_pad": [0] * 4, "stride": [1, 1]}
    attributes = window | {"local_bound": False, "acc_type": out_t.name} | changes
    zero_points = value(x.type, [zps[0]]), value(weight.type, [zps[1]])
    operands = [x, weight, value(out_t, bias), *zero_points]
    return Call(operator, operands, [(out_t, out_shape)], attributes)


def matmul(a, b, zps=(0, 0)):
    out_t = {INT8: INT32, INT16: INT48}.get(a.type, a.type)
    operands = [a, b, *(value(a.type, [zp]) for zp in zps)]
    return Call("MATMUL", operands, [(out_t, (*a.array.shape[:2], b.array.shape[2]))])


def avg_pool2d(x, out_shape, kernel, pad=(0, 0, 0, 0)):
    attributes = {"kernel": kernel, "stride": [1, 1], "pad": list(pad), "acc_type": "INT32"}
    operands = [x, value(x.type, [0]), value(x.type, [0])]
    return Call("AVG_POOL2D", operands, [(x.type, out_shape)], attributes)
