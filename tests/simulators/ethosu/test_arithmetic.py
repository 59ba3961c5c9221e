"""Arithmetic that the NPUs have and that no TOSA operator reaches."""

import hashlib

import numpy as np
import pytest

from oprig_simulators.ethosu.curves import built_in_table
from oprig_simulators.ethosu.scaling import Scale
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import U55, U85, Edited

EVERY_INT16 = np.arange(-32768, 32768).astype(np.int16).reshape(1, 64, 64, 16)


def rescaling(values, npu):
    g = Graph()
    x = g.given(values)
    return Edited(g, [g.rescale(x, x.dtype, 0.7)], npu)


@pytest.mark.parametrize(
    ("npu", "mode", "wanted"),
    [
        (U85, "NATURAL", [-2, -1, -1, 0, 1, 1, 2, 2]),
        (U85, "SYMMETRIC", [-2, -2, -1, -1, 1, 1, 2, 2]),
        (U85, "TRUNCATE_TO_ZERO", [-1, -1, -1, 0, 0, 1, 1, 1]),
        (U85, "TRUNCATE_TO_LOWER", [-2, -2, -2, -1, 0, 1, 1, 1]),
        (U55, "NATURAL", [-2, -1, -1, 0, 1, 1, 2, 2]),
        (U55, "TRUNCATE", [-1, -1, -1, 0, 0, 1, 1, 1]),
    ],
)
def test_single_rounding_of_quarters(npu, mode, wanted):
    program = rescaling(np.array([-7, -6, -5, -2, 2, 5, 6, 7], np.int8), npu)
    program.set("OP_POOL", OFM_SCALE={"scale": 1, "shift": 2})
    register = "OFM_SCALE" if npu == U85 else "OFM_PRECISION"
    assert program.set("OP_POOL", **{register: {"round_mode": mode}}).run().tolist() == wanted


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [("DOUBLE_SYMMETRIC", [-1, -1, 0, 0, 1, 1]), ("DOUBLE_ASYMMETRIC", [0, 0, 0, 0, 1, 1])],
)
def test_double_rounding_goes_through_the_nearest_half(mode, wanted):
    program = rescaling(np.array([-4, -3, -1, 1, 3, 4], np.int8), U85)
    program.set("OP_POOL", OFM_SCALE={"scale": 1 << 29, "shift": 32, "round_mode": mode})
    assert program.run().tolist() == wanted


def test_a_product_beyond_64_bits_is_exact():
    values = [2**47 - 1, -(2**47), 123_456_789_012_345]
    got = Scale(2**31 - 1, 60, "NATURAL").apply(np.array(values))
    assert got.tolist() == [(value * (2**31 - 1) + 2**59) >> 60 for value in values]


# The digests are of LiteRT 2.4.1's reference TANH and LOGISTIC on every int16, at scale 0.001.
@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize(
    ("name", "function", "digest"),
    [
        ("TANH", np.tanh, "cae9f5d153198665"),
        ("SIGMOID", lambda x: 1 / (1 + np.exp(-x)), "635d90b00be09870"),
    ],
)
def test_built_in_activation(npu, name, function, digest):
    if npu == U55:
        program = rescaling(EVERY_INT16, npu)
    else:
        g = Graph()
        base, _ = built_in_table()
        looked_up = g.table(g.given(EVERY_INT16), np.append(base, base[-1]))
        program, name = Edited(g, [g.rescale(looked_up, "int16", 2.0**-7)], npu), f"LUT_{name}"
    # The curves take their input in units of 1 / 12288.
    scale = {"scale": int(0.001 * 12288 * 2**11), "shift": 11}
    got = program.set("OP_POOL", ACTIVATION={"activation_function": name}, OFM_SCALE=scale).run(
        "int16"
    )
    assert np.abs(got - 32768 * function(EVERY_INT16.ravel() * 0.001)).max() < 4
    assert hashlib.sha256(got.tobytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize(("npu", "register"), [(U55, "OFM_SCALE"), (U85, "IFM2_SCALE")])
def test_leaky_relu_scales_only_the_negative_side(npu, register):
    g = Graph()
    x = g.given(np.array([-400, -8, 0, 8, 400], np.int16))
    wide = g.rescale(x, "int32", 1)
    total = g.elementwise("ADD", wide, g.rescale(g.input(x.shape, "int16"), "int32", 1))
    program = Edited(g, [g.rescale(total, "int16", 1)], npu)
    program.change("OP_ELEMENTWISE", elementwise_mode="LRELU")
    program.set("OP_ELEMENTWISE", **{register: {"scale": 3, "shift": 2}})
    assert program.run("int16").tolist() == [-300, -6, 0, 8, 400]


@pytest.mark.parametrize("npu", [U55, U85])
def test_a_32_bit_product_is_shifted_and_not_multiplied(npu):
    g = Graph()
    x = g.given(np.array([100, -60], np.int32))
    program = Edited(g, [g.multiply(x, x)], npu)
    program.set("OP_ELEMENTWISE", OFM_SCALE={"scale": 1 << 30, "shift": 2})
    assert program.run("int32").tolist() == [2500, 900]


def test_a_32_bit_ofm_of_the_u55_has_neither_zero_point_nor_limits():
    g = Graph()
    x = g.given(np.array([100_000, -60], np.int32))
    program = Edited(g, [g.elementwise("ADD", x, x)], U55)
    program.set("OP_ELEMENTWISE", OFM_ZERO_POINT=34, ACTIVATION_MIN=-94, ACTIVATION_MAX=161)
    assert program.run("int32").tolist() == [200_000, -120]
