from pathlib import Path

import numpy as np
import pytest

from oprig import Job
from oprig.job.tensor import Tensor
from oprig_workers.tensors import values
from oprig_workers.tensors.job_data import SAMPLES_POSITION, load_job_data
from tests.jobs import normal, op


def inputs(job):
    return load_job_data(Job.parse(job), None).inputs


def test_values_follow_the_contract():
    job = op(
        "where", {"shape": [5], "bernoulli": 0.3}, normal(5), {"shape": [5], "uniform": [2, 3]}
    )
    rngs = [np.random.default_rng([7, position]) for position in range(3)]
    want = [
        rngs[0].random(5) < 0.3,
        rngs[1].normal(0, 1, 5).astype(np.float32),
        rngs[2].uniform(2, 3, 5).astype(np.float32),
    ]
    for got, wanted in zip(inputs(job | {"seed": 7}), want, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_values_are_the_same_in_every_release():
    tensors = [normal(2), {"shape": [2], "uniform": [0, 1]}, {"shape": [2], "randint": [0, 1000]}]
    got = [array.tolist() for array in inputs(op("addcmul", *tensors))]
    assert got == [
        [0.1257302165031433, -0.13210485875606537],
        [0.8897387981414795, 0.5571380257606506],
        [979, 80],
    ]


def test_tensors_in_a_list_and_calibration_samples_all_differ():
    pair = [normal(4), normal(4)]
    job = Job.parse(op("cat", pair, quantize={"calibration": [[pair], [pair]]}))
    case = load_job_data(job, None)
    arrays = [*case.inputs, *case.calibration[0], *case.calibration[1]]
    assert len({array.tobytes() for array in arrays}) == 6


def test_the_order_of_keywords_changes_nothing():
    keywords = {"weight": normal(3), "bias": normal(3)}
    one = op("layer_norm", normal(3), [3], kwargs=keywords)
    other = one | {"kwargs": dict(reversed(keywords.items()))}
    np.testing.assert_array_equal(inputs(one), inputs(other))


@pytest.mark.parametrize(
    ("tensor", "want"),
    [
        ({"data": [2**63 - 1, 2**53 + 1], "dtype": "int64"}, np.array([2**63 - 1, 2**53 + 1])),
        ({"arange": [2**62, 2**62 + 2, 1], "dtype": "int64"}, np.array([2**62, 2**62 + 1])),
        ({"data": [1, 2, 3, "-inf"], "shape": [2, 2]}, np.float32([[1, 2], [3, -np.inf]])),
        ({"shape": [], "fill": "nan", "dtype": "float16"}, np.array(np.nan, np.float16)),
        ({"shape": [0, 2], "fill": 1}, np.zeros((0, 2), np.float32)),
        ({"data": [True, False]}, np.array([True, False])),
        ({"shape": [1], "normal": [1e30, 0], "dtype": "int8"}, np.int8([127])),
    ],
)
def test_stated_values_are_exact(tensor, want):
    np.testing.assert_array_equal(inputs(op("clone", tensor))[0], want, strict=True)


def test_a_layout_changes_the_memory_and_not_the_values():
    (plain,) = inputs(op("clone", normal(1, 2, 3, 4)))
    (last,) = inputs(op("clone", normal(1, 2, 3, 4, layout="channels_last")))
    np.testing.assert_array_equal(last, plain)
    assert last.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(
    "source",
    [{"normal": [0, 1]}, {"uniform": [0, 9]}, {"randint": [0, 7]}, {"bernoulli": 0.3}, {"fill": 2}],
    ids=str,
)
def test_samples_that_are_drawn_in_pieces_are_those_of_one_draw(source, monkeypatch):
    monkeypatch.setattr(values, "PIECE", 7)
    stacked = Tensor.parse({"shape": [5, 2, 3]} | source)
    one = {"shape": [2, 3], "fill": 0, "dtype": stacked.element_type}
    job = {"op": "clone", "inputs": [one], "samples": {"inputs": [stacked]}, "target": "portable"}
    samples = load_job_data(Job.parse(job), Path()).samples
    whole = values.materialize(stacked, [0, SAMPLES_POSITION, 0, 0], Path())
    np.testing.assert_array_equal([x for (x,) in samples], whole)
    np.testing.assert_array_equal([x for (x,) in samples[1::2]], whole[1::2])
