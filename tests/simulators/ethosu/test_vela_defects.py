"""Graphs that Vela 5.1.0 compiles wrongly. The simulator has to show each, not hide it.

Each builder makes the graph with or without the one step that sets the defect off.
"""

import numpy as np
import pytest

from oprig_simulators import Fault
from tests.simulators.ethosu.graphs import PROPAGATE, Graph, assert_exact
from tests.simulators.ethosu.streams import U55, U85, Edited, values_of


def convolve(g, x, kernel, **window):
    weights = g.constant(g.random([8, kernel, kernel, x.shape[3]], "int8", (-127, 127)), "int8")
    return g.rescale(g.convolve("CONV2D", x, weights, **window), "int8", 1 / 500)


def sliced_input(g, shape, start, size, is_sliced):
    if is_sliced:
        return g.slice(g.input(shape, "int8"), start, size)
    return g.input(size, "int8")


def rescale_after_maximum(g, trigger):
    y = g.reduce("REDUCE_MAX", g.input([1, 4, 6, 8], "int8"), 2)
    return g.rescale(y, "int8", 0.5) if trigger else y


def slice_before_strided_convolution(g, trigger):
    x = sliced_input(g, [1, 16, 16, 3], [0, 0, 0, 0], [1, 14, 14, 3], trigger)
    return convolve(g, x, 3, pad=[1, 0, 1, 0], stride=[4, 4])


def slice_before_batched_pooling(g, trigger):
    x = sliced_input(g, [2, 8, 4, 19], [0, 0, 0, 7], [2, 8, 4, 12], trigger)
    return g.pool("MAX_POOL2D", x, [3, 1], pad=[1, 0, 0, 0])


def slice_before_maximum(g, trigger):
    x = sliced_input(g, [1, 4, 7, 34], [0, 0, 2, 0], [1, 2, 5, 24], trigger)
    return g.reduce("REDUCE_MAX", x, 3)


def clamp_after_batched_linear(g, trigger):
    y = convolve(g, g.input([3, 1, 1, 32], "int8"), 1)
    return g.clamp(y, -60, 100) if trigger else y


def concatenation_after_maximum(g, trigger):
    y = g.reduce("REDUCE_MAX", g.input([2, 5, 9, 11], "int8"), 0)
    return g.concatenate(y, g.input(y.shape, "int8"), 1) if trigger else y


def concatenation_after_chain(g, trigger):
    x = g.pool("MAX_POOL2D", g.input([1, 9, 1, 24], "int16"), [2, 1])
    y = g.rescale(g.elementwise("ABS", g.rescale(x, "int32", 1)), "int16", 1)
    return g.concatenate(g.input(y.shape, "int16"), y, 1) if trigger else y


def reshape_after_minimum(g, trigger):
    y = g.reduce("REDUCE_MIN", g.input([2, 4, 2, 3], "int8"), 0)
    return g.reshape(y, [3, 1, 4, 2]) if trigger else y


def batched_average_with_long_stride(g, trigger):
    x = g.input([1 + trigger, 10, 4, 4], "int8")
    return g.pool("AVG_POOL2D", x, [5, 2], stride=[4, 1], pad=[1, 2, 0, 0])


def batched_depth_multiplier_with_long_stride(g, trigger):
    x = g.input([1 + trigger, 5, 4, 1], "int8")
    weights = g.constant(g.random([1, 1, 1, 2], "int8", (-127, 127)), "int8")
    return g.rescale(g.convolve("DEPTHWISE_CONV2D", x, weights, stride=[4, 3]), "int8", 1 / 200)


def table_after_transposition(g, trigger):
    y = g.transpose(g.input([1, 2, 2, 1], "int8"), [2, 1, 0, 3])
    return g.table(y) if trigger else y


def condition_as_an_output(g, trigger):
    x, y = g.input([16], "int8"), g.input([16], "int8")
    condition = g.elementwise("GREATER", *(g.rescale(t, "int32", 1) for t in (x, y)), dtype="bool")
    chosen = g.elementwise("SELECT", condition, x, y)
    return [chosen, condition] if trigger else chosen


def clamps_around_transposition(g, trigger):
    y = g.transpose(g.clamp(g.input([1, 3, 4, 16], "int8"), -100, 70), [0, 2, 1, 3])
    return g.clamp(y, -128, 20) if trigger else y


def reshape_inside_chain(g, trigger):
    """As in a cosine similarity. Each result is given 16 bytes, and written over 113."""

    def floored_sums():
        y = g.reduce("REDUCE_SUM", g.rescale(g.input([8, 33], "int8"), "int32", 1), 1)
        y = g.table(g.rescale(g.reshape(y, [8]) if trigger else y, "int8", 1 / 20))
        operands = (g.rescale(t, "int32", 1) for t in (y, g.constant(np.zeros(y.shape), "int8")))
        y = g.elementwise("MAXIMUM", *operands, attributes=[PROPAGATE])
        return g.rescale(g.rescale(y, "int8", 0.7), "int32", 1)

    return g.rescale(g.multiply(floored_sums(), floored_sums()), "int8", 1 / 200)


def two_tables_in_one_chain(g, trigger):
    """As in an LSTM's cell. The U85 has room for one 16-bit table at a time."""
    x, y = g.input([1, 16], "int16"), g.input([1, 16], "int16")
    gate = g.rescale(g.table(x), "int16", 1 / 128)
    cell = g.multiply(*(g.rescale(t, "int32", 1) for t in (gate, y)))
    cell = g.rescale(cell, "int16", 1 / 32768)
    return g.rescale(g.table(cell), "int16", 1 / 128) if trigger else cell


def concatenation_after_shuffle(g, trigger):
    """As in a channel shuffle. The stream has twice the weights that the operation takes."""
    weights = g.constant(g.random([8, 1, 1, 8], "int8", (-127, 127)), "int8")
    y = g.convolve("CONV2D", g.input([1, 12, 12, 8], "int16"), weights)
    y = g.clamp(g.transpose(g.rescale(y, "int16", 1 / 500), [0, 3, 1, 2]), 0, 32767)
    return g.concatenate(g.input(y.shape, "int16"), y, 1) if trigger else y


def narrowing_cast(g, trigger):
    x = g.input([16], "int16", None if trigger else (-128, 127))
    return g.elementwise("CAST", x, dtype="int8")


DEFECTS = [
    (rescale_after_maximum, U55),
    (slice_before_strided_convolution, U85),
    (slice_before_batched_pooling, U55),
    (slice_before_batched_pooling, U85),
    (slice_before_maximum, U55),
    (slice_before_maximum, U85),
    (clamp_after_batched_linear, U55),
    (clamp_after_batched_linear, U85),
    (concatenation_after_maximum, U55),
    (concatenation_after_maximum, U85),
    (concatenation_after_chain, U85),
    (reshape_after_minimum, U55),
    (batched_average_with_long_stride, U85),
    (batched_depth_multiplier_with_long_stride, U85),
    (table_after_transposition, U85),
    (condition_as_an_output, U85),
    (clamps_around_transposition, U85),
    (reshape_inside_chain, U85),
    (two_tables_in_one_chain, U85),
    (concatenation_after_shuffle, U85),
    (narrowing_cast, U55),
]


def check(build, npu, trigger):
    g = Graph()
    outputs = build(g, trigger)
    assert_exact(g, outputs if isinstance(outputs, list) else [outputs], npu)


@pytest.mark.xfail(raises=(AssertionError, Fault), strict=True, reason="Vela miscompiles it")
@pytest.mark.parametrize(("build", "npu"), DEFECTS)
def test_defect(build, npu):
    check(build, npu, trigger=True)


@pytest.mark.parametrize(("build", "npu"), DEFECTS)
def test_control(build, npu):
    check(build, npu, trigger=False)


@pytest.mark.parametrize(
    ("build", "npu", "register", "field", "values"),
    [
        (rescale_after_maximum, U55, "OFM_SCALE", "shift", [1]),
        (slice_before_strided_convolution, U85, "IFM_PAD_TOP", "pad", [0]),
        (slice_before_batched_pooling, U85, "IFM_PAD_TOP", "pad", [0]),
        # The window spans the 34 channels from before the slice, not the 24 after it.
        (slice_before_maximum, U55, "KERNEL_WIDTH_M1", "width_m1", [33]),
        # Two of the three rows are padding, in a convolution that has none.
        (clamp_after_batched_linear, U55, "IFM_PAD_BOTTOM", "pad", [2]),
        # The maximum gives 495 elements; 990 is the size of the concatenation.
        (concatenation_after_maximum, U85, "OFM_DEPTH_M1", "depth_m1", [989, 10]),
        # Both halves go to the one address.
        (concatenation_after_chain, U85, "OFM_BASE0", "addr", [0]),
        (narrowing_cast, U55, "ACTIVATION_MAX", "clip_boundary", [127]),
    ],
)
def test_evidence_is_in_the_stream(build, npu, register, field, values):
    g = Graph()
    assert values_of(Edited(g, [build(g, True)], npu).blob, register, field) == values
