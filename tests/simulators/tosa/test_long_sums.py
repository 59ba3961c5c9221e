"""Integer sums too long for one pass of float32, or near the end of the accumulator."""

import time

import numpy as np
import pytest
import tosa_reference_model

from oprig_simulators import Fault, tosa, tosa_reference
from oprig_simulators.tosa.dtypes import INT8, INT16
from tests.simulators.tosa.calls import HIGHEST, avg_pool2d, convolution, matmul, result
from tests.simulators.tosa.graphs import build, value
from tests.simulators.tosa.random_calls import Draw


def large(type_, *shape):
    """Values of one sign near the type's end, so that sums grow as fast as they can."""
    return Draw(shape).between(type_, shape, type_.minimum, type_.minimum + 9)


@pytest.mark.parametrize("terms", [257, 258, 259, 1000, 33_000])
@pytest.mark.parametrize(("type_", "zero_point"), [(INT8, 0), (INT8, 127), (INT16, 0)])
def test_matmul_equals_integer_arithmetic(type_, zero_point, terms):
    a, b = large(type_, 2, 3, terms), large(type_, 2, terms, 5)
    want = (a.array.astype(np.int64) - zero_point) @ (b.array.astype(np.int64) - zero_point)
    np.testing.assert_array_equal(result(matmul(a, b, (zero_point, zero_point))), want)


@pytest.mark.parametrize(
    ("operator", "input_shape", "weight_shape", "out_shape"),
    [
        ("CONV2D", (1, 5, 5, 700), (3, 3, 3, 700), (1, 3, 3, 3)),
        ("CONV2D", (1, 9, 9, 50), (3, 7, 7, 50), (1, 3, 3, 3)),
        ("CONV2D", (1, 200, 200, 16), (1, 3, 3, 16), (1, 198, 198, 1)),
        ("DEPTHWISE_CONV2D", (1, 20, 20, 2), (19, 19, 2, 2), (1, 2, 2, 4)),
        ("TRANSPOSE_CONV2D", (1, 3, 3, 700), (2, 3, 3, 700), (1, 5, 5, 2)),
    ],
)
@pytest.mark.parametrize(("type_", "zps"), [(INT8, (127, 127)), (INT16, (0, 0))])
def test_convolutions_equal_the_reference(
    operator, input_shape, weight_shape, out_shape, type_, zps
):
    # A smaller INT16 input keeps the sum within INT32, which is all that the model can pass out.
    x = (
        large(INT8, *input_shape)
        if type_ is INT8
        else Draw().between(INT16, input_shape, 999, 2000)
    )
    call = convolution(operator, x, large(INT8, *weight_shape), out_shape, zps=zps)
    np.testing.assert_array_equal(result(call), result(call, tosa_reference))


def dot_product(operator, weights):
    """Each term is 255 times a weight."""
    terms, zps = len(weights), (-128, 0)

    def shaped(x_shape, weight_shape):
        return value(INT8, np.full(x_shape, 127)), value(INT8, weights.reshape(weight_shape))

    if operator == "MATMUL":
        return matmul(*shaped((1, 1, terms), (1, terms, 1)), zps)
    return convolution(operator, *shaped((1, 1, 1, terms), (1, 1, 1, terms)), (1, 1, 1, 1), zps=zps)


@pytest.mark.parametrize("operator", ["MATMUL", "CONV2D", "TRANSPOSE_CONV2D"])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_overflow_midway_is_a_fault_though_the_total_fits(operator, sign):
    longest = HIGHEST // (255 * 127)

    def rise_and_fall(terms):
        return dot_product(operator, np.repeat([127 * sign, -127 * sign], [terms, 50]))

    assert result(rise_and_fall(longest)).item() == sign * 255 * 127 * (longest - 50)
    with pytest.raises(Fault, match="accumulator"):
        result(rise_and_fall(longest + 1))


def test_a_depthwise_sum_can_overflow():
    weights = np.full((182, 182, 1, 1), -128)
    x = value(INT8, np.full((1, 182, 182, 1), -128))

    def total(weight_zp):
        operands = x, value(INT8, weights), (1, 1, 1, 1)
        return result(convolution("DEPTHWISE_CONV2D", *operands, zps=(127, weight_zp))).item()

    assert total(126) == 255 * 254 * 182**2
    with pytest.raises(Fault, match=r"<= accumulator <="):
        total(127)


def test_a_large_pool_can_overflow():
    def pool(width):
        x = value(INT16, np.full((1, 256, width, 1), -32768))
        return avg_pool2d(x, (1, 1, 1, 1), [256, width])

    assert result(pool(256)).item() == result(pool(256), tosa_reference).item()
    with pytest.raises(Fault, match="accumulator"):
        result(pool(257))


def test_a_resnet_layer_is_five_times_as_fast_as_the_reference():
    draw = Draw()
    x, weight = draw.tensor(INT8, (1, 28, 28, 128)), draw.tensor(INT8, (128, 3, 3, 128))
    graph = build(convolution("CONV2D", x, weight, (1, 28, 28, 128), pad=[1] * 4, zps=(-3, 0)))

    def seconds(simulator):
        # This thread's own time, which other work on the machine does not lengthen.
        start = time.thread_time()
        simulator(*graph)
        return time.thread_time() - start

    assert 5 * min(seconds(tosa.run) for _ in range(3)) < seconds(tosa_reference_model.run)
