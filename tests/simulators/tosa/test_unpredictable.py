"""Each REQUIRE: the last value that meets it gives a result, and the next is a fault."""

import re

import numpy as np
import pytest

from oprig_simulators import Fault, tosa_reference
from oprig_simulators.tosa.dtypes import FP32, INT8, INT16, INT32, INT48
from tests.simulators.tosa.calls import (
    HIGHEST,
    LOWEST,
    convolution,
    elementwise,
    matmul,
    mul,
    ones,
    rescale,
    result,
)
from tests.simulators.tosa.graphs import Call, value

FITS = f"{LOWEST} <= result <= {HIGHEST}"
SCALABLE = "-(1 << (shift - 1)) <= value < (1 << (shift - 1))"


def binary(operator, type_, **attributes):
    return lambda a, b: elementwise(operator, type_, [a], [b], **attributes)


def negate(x):
    return elementwise("NEGATE", INT32, [x], [0], [0])


def reduce_sum(*terms):
    return Call("REDUCE_SUM", [value(INT32, terms)], [(INT32, (1,))], {"axis": 0})


def table(first, second):
    entries = value(INT16, [first, second, *[0] * 511])
    return Call("TABLE", [value(INT16, [-32767]), entries], [(INT32, (1,))])


def gather(index):
    return Call("GATHER", [ones(INT8, 1, 3, 1), value(INT32, [[index]])], [(INT8, (1, 1, 1))])


def scatter(*indices):
    operands = [ones(INT8, 1, 3, 1), value(INT32, [indices]), ones(INT8, 1, len(indices), 1)]
    return Call("SCATTER", operands, [(INT8, (1, 3, 1))])


def rescale_int48(x):
    return rescale(x, 4, 2, types=(INT48, INT32), scale32=False)


def biased(bias):
    x = ones(INT8, 1, 1, 1, 1)
    return convolution("CONV2D", x, x, (1, 1, 1, 1), bias=[bias])


def offset(x):
    return rescale(x, 4, 2, types=(INT48, INT8), zps=(0, 1), scale32=False)


def long_matmul(terms):
    a, b = (value(INT8, np.full(shape, -128)) for shape in ((1, 1, terms), (1, terms, 1)))
    return matmul(a, b, zps=(127, 127))


# The condition, a function that makes a call, arguments that meet it and arguments that break it.
CHECKED_BY_THE_REFERENCE = [
    (FITS, binary("ADD", INT32), (HIGHEST - 1, 1), (HIGHEST, 1)),
    (FITS, binary("ADD", INT32), (LOWEST + 1, -1), (LOWEST, -1)),
    (FITS, binary("SUB", INT32), (-1, LOWEST), (0, LOWEST)),
    (FITS, binary("INTDIV", INT32), (LOWEST + 1, -1), (LOWEST, -1)),
    ("input2 != 0", binary("INTDIV", INT32), (7, 1), (7, 0)),
    (FITS, lambda x: elementwise("ABS", INT32, [x]), (LOWEST + 1,), (LOWEST,)),
    (FITS, negate, (LOWEST + 1,), (LOWEST,)),
    (FITS, mul, (INT32, HIGHEST, 2, 1), (INT32, HIGHEST, 3, 1)),
    ("0 <= shift <= 63", mul, (INT32, 5, 7, 63), (INT32, 5, 7, 64)),
    ("0 <= shift <= 7", binary("LOGICAL_LEFT_SHIFT", INT8), (1, 7), (1, 8)),
    ("0 <= shift <= 15", binary("LOGICAL_RIGHT_SHIFT", INT16), (-1, 0), (-1, -1)),
    ("0 <= shift <= 31", binary("ARITHMETIC_RIGHT_SHIFT", INT32, round=True), (9, 31), (9, 32)),
    ("input1 >= 0", binary("POW", FP32), (0, 2), (-2, 2)),
    ("input2 > 0 where input1 is 0", binary("POW", FP32), (0, 1), (0, 0)),
    ("input1 is finite", binary("POW", FP32), (1, 2), (np.inf, 2)),
    ("input2 is finite", binary("POW", FP32), (1, 2), (1, np.nan)),
    ("multiplier >= 0", rescale, (1, 0), (1, -1)),
    ("2 <= shift <= 62", rescale, (1, 1, 2), (0, 1, 1)),
    ("2 <= shift <= 62", rescale, (1, 1, 62), (1, 1, 63)),
    (SCALABLE, rescale, (511, 1, 10), (512, 1, 10)),
    (SCALABLE, rescale, (-512, 1, 10), (-513, 1, 10)),
    (FITS, rescale_int48, (HIGHEST,), (HIGHEST + 1,)),
    ("result + output_zp", offset, (HIGHEST - 1,), (HIGHEST,)),
    ("-32768 <= slope <= 32767", table, (-1, 32766), (-1, 32767)),
    ("0 <= index <= 2", gather, (2,), (3,)),
    ("0 <= index <= 2", gather, (0,), (-1,)),
    ("no index is repeated", scatter, (2, 0, 1), (2, 0, 2)),
    ("accumulator", reduce_sum, (HIGHEST, -1, 1), (HIGHEST, 1, -1)),
    ("0 <= index <= 2", scatter, (2,), (3,)),
]
MISSED_BY_THE_REFERENCE = [
    ("0 <= shift <= 0", mul, (INT8, 5, 7, 0), (INT8, 5, 7, 1)),
    ("input is not NaN", lambda x: elementwise("CAST", FP32, [x], out_t=INT8), (1e9,), (np.nan,)),
    ("accumulator", long_matmul, (HIGHEST // 255**2,), (HIGHEST // 255**2 + 1,)),
    ("accumulator + bias", biased, (HIGHEST - 1,), (HIGHEST,)),
]


@pytest.mark.parametrize(
    ("condition", "make", "meeting", "breaking"), CHECKED_BY_THE_REFERENCE + MISSED_BY_THE_REFERENCE
)
def test_the_fault_names_the_operator_and_the_condition(condition, make, meeting, breaking):
    np.testing.assert_array_equal(result(make(*meeting)), result(make(*meeting), tosa_reference))
    call = make(*breaking)
    with pytest.raises(Fault, match=rf"TOSA {call.operator} .*REQUIRE\(.*{re.escape(condition)}"):
        result(call)


@pytest.mark.parametrize(("condition", "make", "meeting", "breaking"), CHECKED_BY_THE_REFERENCE)
def test_the_reference_model_agrees(condition, make, meeting, breaking):
    with pytest.raises(Fault, match="unpredictable"):
        result(make(*breaking), tosa_reference)


def test_the_fault_gives_the_first_value_and_its_place():
    call = elementwise("POW", FP32, [[1, 2], [-3, -4]], [[2, 2], [2, 2]])
    with pytest.raises(Fault, match=re.escape("fails for -3.0 at [1, 0]")):
        result(call)
