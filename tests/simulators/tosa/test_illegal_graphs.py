"""The specification's ERROR_IF conditions, and graphs that do not hold together."""

import re
from dataclasses import replace

import numpy as np
import pytest

from oprig_simulators import Fault, tosa
from oprig_simulators.tosa.dtypes import BOOL, FP32, INT8, INT16, INT32, INT48, SHAPE
from tests.simulators.tosa.calls import (
    avg_pool2d,
    convolution,
    elementwise,
    layout,
    matmul,
    ones,
    rescale,
    result,
)
from tests.simulators.tosa.graphs import Builder, Call, value

IMAGE, KERNEL, ROW = ones(INT8, 1, 4, 4, 2), ones(INT8, 3, 2, 2, 2), ones(INT8, 2, 3)


def conv2d(x=IMAGE, out_shape=(1, 3, 3, 3), **changes):
    return convolution("CONV2D", x, KERNEL, out_shape, **changes)


def resize(scale=(1, 1, 1, 1), offset=(0, 0), border=(0, 0), mode="NEAREST"):
    return layout("RESIZE", IMAGE, [scale, offset, border], (1, 4, 4, 2), mode=mode)


def clamp(type_, low, high):
    low, high = (list(value(type_, bound).array.tobytes()) for bound in (low, high))
    return elementwise("CLAMP", type_, [0], min_val=low, max_val=high, nan_mode="PROPAGATE")


def pad(*padding):
    return Call("PAD", [ROW, value(SHAPE, padding), value(INT8, [0])], [(INT8, (2, 3))])


ILLEGAL = {
    "not defined from [INT8, INT8] to [INT8]": elementwise("ADD", INT8, [1], [1]),
    "not defined from [INT32] to [INT32]": elementwise("ADD", INT32, [1]),
    "not defined from [INT48, INT32": rescale(1, types=(INT48, INT8)),
    "not defined from [INT8, INT16]": Call(
        "CONCAT", [ones(INT8, 1), ones(INT16, 1)], [(INT8, (2,))], {"axis": 0}
    ),
    "[2] and [3] do not broadcast": elementwise("ADD", INT32, [1, 2], [1, 2, 3]),
    "[1, 1] and [1] do not broadcast": elementwise("ADD", INT32, [[1]], [1]),
    "declared as [1], but is [2]": elementwise("ADD", INT32, [1], [1, 2]),
    "declared as [1, 3, 3, 4], but is [1, 3, 3, 3]": conv2d(out_shape=(1, 3, 3, 4)),
    "strides is not whole: 2 / 3": conv2d(stride=[3, 1]),
    "stride must be at least 1": conv2d(stride=[0, 1]),
    "dilation must be at least 1": conv2d(dilation=[1, 0]),
    "pad must be at least 0": conv2d(pad=[-1, 1, 0, 0]),
    "pad must have 4 values": conv2d(pad=[0, 0]),
    "bias must have shape [1] or [3]": conv2d(bias=[0, 0]),
    "acc_type must be INT32, but is INT48": conv2d(acc_type="INT48"),
    "input has 1 channels, but the weight has 2": conv2d(ones(INT8, 1, 4, 4, 1)),
    "input must have rank 4": conv2d(ones(INT8, 4, 4, 2)),
    "input_zp must be 0 for INT16": conv2d(ones(INT16, 1, 4, 4, 2), zps=(1, 0)),
    "removes a whole kernel": convolution(
        "TRANSPOSE_CONV2D", IMAGE, KERNEL, (1, 3, 5, 3), out_pad=[-2, 0, 0, 0]
    ),
    "must be smaller than kernel": avg_pool2d(IMAGE, (1, 5, 3, 2), [2, 2], pad=[2, 0, 0, 0]),
    "B must have shape [1, 3, 2]": matmul(ones(INT8, 1, 2, 3), ones(INT8, 1, 4, 2)),
    "B_zp must be 0 for FP32": matmul(ones(FP32, 1, 1, 1), ones(FP32, 1, 1, 1), zps=(0, 1)),
    "must be powers of two": Call(
        "RFFT2D", [ones(FP32, 1, 3, 4)], [(FP32, (1, 3, 3))] * 2, {"local_bound": False}
    ),
    "min_val 2 must not exceed max_val 1": clamp(INT8, 2, 1),
    "min_val nan": clamp(FP32, np.nan, 1),
    "table must have shape [256]": elementwise("TABLE", INT8, [0], [0] * 255),
    "axis 2 is outside": layout("REDUCE_MAX", ROW, [], (2, 3), axis=2, nan_mode="PROPAGATE"),
    "axis -1 is outside": layout("REVERSE", ROW, [], (2, 3), axis=-1),
    "input 1 must have shape [2, 3]": Call(
        "CONCAT", [ROW, ones(INT8, 2, 4)], [(INT8, (4, 3))], {"axis": 0}
    ),
    "padding must be at least 0": pad(1, -1, 0, 0),
    "[2, 3] cannot become [5]": layout("RESHAPE", ROW, [[5]], (5,)),
    "start + size is [2, 4]": layout("SLICE", ROW, [[0, 1], [2, 3]], (2, 3)),
    "start must be at least 0": layout("SLICE", ROW, [[0, -1], [2, 1]], (2, 1)),
    "declared as [2, 3], but is [4, 3]": layout("TILE", ROW, [[2, 1]], (2, 3)),
    "not a permutation": layout("TRANSPOSE", ROW, [], (2, 2), perms=[0, 0]),
    "numerator above 2048": resize(scale=(2049, 2049, 1, 1)),
    "must be above 1/16": resize(scale=(1, 16, 1, 1)),
    "offset -2 is out of range": resize(offset=(-2, 0)),
    "border 1 is out of range": resize(border=(0, 1)),
    "BILINEAR is not defined from INT8 to INT8": resize(mode="BILINEAR"),
    "input_zp must be 0 for INT32": rescale(1, zps=(1, 0)),
    "must be 0 or 32768": rescale(1, types=(INT16, INT8), zps=(1, 0), input_unsigned=True),
    "DOUBLE_ROUND needs scale32": rescale(1, 1, scale32=False, rounding_mode="DOUBLE_ROUND"),
    "cannot both be unsigned": rescale(
        1, types=(INT8, INT8), input_unsigned=True, output_unsigned=True
    ),
    "no unsigned form from INT8 to INT32": rescale(1, types=(INT8, INT32), input_unsigned=True),
    "multiplier must be INT32": replace(
        rescale(1, 1, scale32=False), attributes=rescale(1).attributes
    ),
    "dimensions must be at least 1": layout("SLICE", ROW, [[0, 0], [2, 0]], (2, 0)),
}


@pytest.mark.parametrize("problem", ILLEGAL)
def test_the_fault_names_the_operator_and_the_problem(problem):
    call = ILLEGAL[problem]
    with pytest.raises(Fault, match=f"TOSA {call.operator} .*{re.escape(problem)}"):
        result(call)


@pytest.mark.parametrize(
    ("problem", "wiring"),
    [
        ("has a cycle", [("b", "a"), ("a", "b")]),
        ("a value twice", [("x", "a"), ("x", "a")]),
        ("a value twice", [("x", "a"), ("a", "x")]),
        ("never gives it a value", [("b", "a")]),
        ("never gives it a value", [("x", "b")]),
    ],
)
def test_bad_wiring_is_a_fault(problem, wiring):
    with pytest.raises(Fault, match=problem):
        tosa.run(negations(wiring), [np.array([True])])


def test_operators_may_come_in_any_order():
    (output,) = tosa.run(negations([("b", "a"), ("x", "b")]), [np.array([True])])
    assert output.tolist() == [True]


def negations(wiring):
    """A graph from `x` to `a`, with a LOGICAL_NOT for each pair of a source and a result."""
    builder = Builder()
    names = {"x": builder.input(BOOL, [1])} | {name: builder.tensor(BOOL, [1]) for name in "ab"}
    for source, target in wiring:
        builder.operator("LOGICAL_NOT", [names[source]], [names[target]])
    builder.output(names["a"])
    return builder.serialize()
