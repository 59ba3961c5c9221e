import numpy as np
import pytest

from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.traced_tensors import LayerBounds, nearest_layout

INT8, INT16 = QuantParams(0.1, 0, -128, 127), QuantParams(0.1, 0, -32767, 32767)


def allowed(real, qparams=INT8, *, exact=False):
    real = real[None]
    return LayerBounds(np.rint(real).astype(np.int16), real, real, qparams, exact)


def test_any_layout_that_a_lowering_gives_is_found():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape = rng.integers(1, 6, rng.integers(1, 5))
        own = (rng.integers(1, 120, shape) * (rng.random(shape) < rng.choice([0.2, 1]))).astype(
            "i1"
        )
        theirs = own + (own > 0) * (rng.random(shape) < 0.1).astype("i1")
        stored = theirs.transpose(rng.permutation(own.ndim))
        stored = stored.reshape(-1) if rng.random() < 0.5 else stored[None]
        # A blank sample beside it fits any layout.
        found = nearest_layout(np.stack([0 * stored, stored]), np.stack([0 * own, own]))
        assert abs(found[1] - own.ravel()).sum() <= abs(theirs - own).sum()


def test_a_tie_may_round_either_way_and_nothing_else_may_in_a_sum():
    layer = allowed(np.array([2.5, 2.5, 7.4, -3.1]), exact=True)
    assert layer.misses(np.array([[2, 3, 7, -3], [2, 3, 8, -4]])).tolist() == [0, 2]


@pytest.mark.parametrize("qparams", [INT8, INT16])
def test_a_steady_step_is_a_bias_and_rounding_ties_up_is_not(qparams):
    real = np.random.default_rng(1).uniform(-100, 100, 50)
    layer = allowed(real, qparams)
    assert layer.misses(layer.own + np.array([[1], [3]])).tolist() == [0, 50]
    assert layer.biases(layer.own + 1)[0].mean_error() == pytest.approx(1, abs=0.15)
    ties = np.floor(real) + 0.5
    assert allowed(ties, qparams).biases(ties[None] + 0.5)[0].mean_error() == 0
