"""An input that lies halfway between two steps must quantize alike on every CPU kernel."""

import numpy as np
import pytest

from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.programs import ties


@pytest.mark.parametrize("rounding", ties.ROUNDINGS)
@pytest.mark.parametrize("bits", [8, 16])
def test_every_kernel_then_gives_the_integers_of_the_chosen_one(rounding, bits):
    random, half, disagreed = np.random.default_rng(bits), 2 ** (bits - 1), 0
    for scale in 10 ** random.uniform(-5, 1, 40):
        qparams = QuantParams(float(np.float32(scale)), 0, -half, half - 1)
        halfway = np.float32((random.integers(-half, half - 1, 300) + 0.5) * qparams.scale)
        values = np.concatenate([np.nextafter(halfway, to) for to in (halfway, np.inf, -np.inf)])
        want, moved = rounding(values, qparams.scale), ties.break_ties(values, qparams, rounding)
        for kernel in ties.ROUNDINGS:
            disagreed += np.count_nonzero(kernel(values, qparams.scale) != want)
            np.testing.assert_array_equal(kernel(moved, qparams.scale), want)
        np.testing.assert_allclose(moved, values, rtol=2e-6)
    assert disagreed > 100


def test_other_values_stay():
    values = np.array([0, 0.26, -3, 1e9, np.inf, np.nan], np.float32)
    assert ties.break_ties(values, QuantParams(0.5, 0, -128, 127), ties.as_helium) is values
