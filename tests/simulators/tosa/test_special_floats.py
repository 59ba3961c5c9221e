"""Infinities, NaNs, signed zeros and ties, which random values seldom tell apart."""

import numpy as np
import pytest

from oprig_simulators import tosa, tosa_reference
from oprig_simulators.tosa.dtypes import BF16, FLOATS, FP32, INT32, INTEGERS
from oprig_simulators.tosa.operators import OPERATORS
from tests.simulators.tosa.calls import elementwise, result
from tests.simulators.tosa.graphs import Call, Value, build, value

INF, NAN = np.inf, np.nan
SPECIAL = [-INF, INF, -0.0, 0.0, NAN]
# What the specification's tables give for those values.
RESULTS = {
    "ABS": [INF, INF, 0.0, 0.0, NAN],
    "CEIL": SPECIAL,
    "COS": [NAN, NAN, 1.0, 1.0, NAN],
    "ERF": [-1.0, 1.0, -0.0, 0.0, NAN],
    "EXP": [0.0, INF, 1.0, 1.0, NAN],
    "FLOOR": SPECIAL,
    "LOG": [NAN, INF, -INF, -INF, NAN],
    "NEGATE": [INF, -INF, 0.0, -0.0, NAN],
    "RECIPROCAL": [-0.0, 0.0, -INF, INF, NAN],
    "RSQRT": [NAN, 0.0, -INF, INF, NAN],
    "SIGMOID": [0.0, 1.0, 0.5, 0.5, NAN],
    "SIN": [NAN, NAN, -0.0, 0.0, NAN],
    "TANH": [-1.0, 1.0, -0.0, 0.0, NAN],
}


@pytest.mark.parametrize("type_", FLOATS, ids=str)
@pytest.mark.parametrize("operator", RESULTS)
def test_special_values(operator, type_):
    zero_points = [[0], [0]] if operator == "NEGATE" else []
    got = result(elementwise(operator, type_, SPECIAL, *zero_points))
    # As text, the two zeros differ and all NaNs are equal.
    assert str(got.astype(np.float64).tolist()) == str(RESULTS[operator])


@pytest.mark.parametrize(
    ("in_t", "out_t"),
    [
        (in_t, out_t)
        for (in_t,), (out_t,) in OPERATORS["CAST"].forms
        if in_t.is_float and in_t.bits < 32
    ],
    ids=str,
)
def test_every_narrow_float_casts_as_in_the_reference(in_t, out_t):
    x = np.arange(1 << in_t.bits).astype(f"u{in_t.bits // 8}").view(in_t.dtype)
    with np.errstate(invalid="ignore"):
        if out_t in INTEGERS:
            x = x[~np.isnan(x)]
        call = Call("CAST", [Value(in_t, x)], [(out_t, x.shape)])
        got, want = (result(call, it).astype(np.float64) for it in (tosa, tosa_reference))
    np.testing.assert_array_equal(got, want)


def test_a_cast_to_bf16_rounds_once():
    below, above = 1 << 30, (1 << 30) + (1 << 23)
    halfway = (below + above) // 2
    got = result(elementwise("CAST", INT32, [halfway - 1, halfway, halfway + 1], out_t=BF16))
    assert got.astype(np.float64).tolist() == [below, below, above]


@pytest.mark.parametrize(
    ("operator", "width", "attributes"), [("FFT2D", 4, {"inverse": False}), ("RFFT2D", 3, {})]
)
def test_a_nan_spreads_through_its_own_transform(operator, width, attributes):
    x = np.ones((2, 4, 4))
    x[0, 0, 0] = NAN
    operands = [value(FP32, x), value(FP32, np.ones_like(x))][: 2 if operator == "FFT2D" else 1]
    outputs = [(FP32, (2, 4, width))] * 2
    real, imag = tosa.run(
        *build(Call(operator, operands, outputs, attributes | {"local_bound": False}))
    )

    assert np.isnan(real[0]).all()
    assert np.isfinite([real[1], imag[1]]).all()
    if operator == "RFFT2D":
        # The specification adds no terms where every sine is zero.
        assert not imag[0, ::2, ::2].any()
    else:
        assert np.isnan(imag[0]).all()
