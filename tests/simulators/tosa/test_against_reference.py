"""Seeded random calls of every operator, in every type, beside Arm's reference model."""

from contextlib import suppress

import numpy as np
import pytest

from oprig_simulators import Fault, tosa, tosa_reference
from oprig_simulators.tosa.dtypes import INT4
from oprig_simulators.tosa.operators import OPERATORS
from tests.simulators.tosa.graphs import build
from tests.simulators.tosa.random_calls import GENERATORS, Draw, random_call
from tools.conformance import float_bounds
from tools.conformance.graph import read

# With floats, two right answers can differ whatever the operands.
APPROXIMATED = {"COS", "ERF", "EXP", "LOG", "POW", "RESIZE", "RSQRT", "SIGMOID", "SIN", "TANH"}
# With floats, they can differ unless the terms are small whole numbers.
ACCUMULATED = {*float_bounds.DOT_PRODUCTS, "REDUCE_PRODUCT"}
FFTS = {"FFT2D", "RFFT2D"}


def forms(wanted):
    return [
        pytest.param(name, inputs, outputs, id="-".join(map(str, (name, *inputs[:2], outputs[0]))))
        for name in GENERATORS
        for inputs, outputs in OPERATORS[name].forms
        if wanted(name, outputs[0])
    ]


def has_one_result(name, out_t):
    return not (out_t.is_float and name in APPROXIMATED | FFTS)


def random_calls(count, *form, whole_terms=True):
    return [random_call(Draw(*form, seed, whole_terms=whole_terms), *form) for seed in range(count)]


def test_every_operator_has_random_calls():
    assert set(OPERATORS) - set(GENERATORS) == {"CONST", "CONST_SHAPE"}


# The model passes no INT4 out. The convolutions cover that type as weights.
@pytest.mark.parametrize(
    ("name", "in_types", "out_types"),
    forms(lambda name, out_t: has_one_result(name, out_t) and out_t is not INT4),
)
def test_results_are_equal(name, in_types, out_types):
    calls = random_calls(25, name, in_types, out_types)
    blob, inputs = build(*calls, narrow_int48=True)
    untouched = [array.tobytes() for array in inputs]

    got, want = tosa.run(blob, inputs), tosa_reference.run(blob, inputs)

    for call, ours, theirs in zip(calls, got, want, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(
            ours.astype(np.float64), theirs.astype(np.float64), str(call.attributes), strict=True
        )
    assert [array.tobytes() for array in inputs] == untouched


@pytest.mark.parametrize(
    ("name", "in_types", "out_types"),
    forms(lambda name, out_t: out_t.is_float and name in APPROXIMATED | ACCUMULATED),
)
def test_floats_are_within_the_bounds_of_the_specification(name, in_types, out_types):
    blob, inputs = build(*random_calls(5, name, in_types, out_types, whole_terms=False))
    assert float_bounds.violation(read(blob), inputs, tosa.run(blob, inputs)) is None


@pytest.mark.parametrize(("name", "in_types", "out_types"), forms(lambda _, out: out is not INT4))
def test_samples_side_by_side_give_what_they_give_alone(name, in_types, out_types):
    for call in random_calls(4, name, in_types, out_types, whole_terms=False):
        blob, inputs = build(call)
        samples, alone = [], []
        for one in (inputs, [np.flip(array) for array in inputs], inputs):
            with suppress(Fault):
                alone.append(tosa.run(blob, one))
                samples.append(one)
        if inputs:
            stacks = [np.stack(arrays) for arrays in zip(*samples, strict=True)]
            together = tosa.run_samples(tosa.load(blob), stacks)
            wanted = [np.stack(arrays) for arrays in zip(*alone, strict=True)]
            assert [(x.shape, x.tobytes()) for x in together] == [
                (x.shape, x.tobytes()) for x in wanted
            ]


def direct_transform(call):
    """The specification's sums, in 64 bits."""
    x = sum(op.array * unit for op, unit in zip(call.operands, np.array([1, 1j]), strict=False))
    turn = 2j * np.pi * (1 if call.attributes.get("inverse") else -1)
    rows, columns = (np.exp(turn * np.outer(range(n), range(n)) / n) for n in x.shape[1:])
    _, (*_, width) = call.outputs[0]
    return (rows @ x @ columns)[..., :width], np.abs(x).sum(axis=(1, 2), keepdims=True)


@pytest.mark.parametrize(("name", "in_types", "out_types"), forms(lambda name, _: name in FFTS))
def test_transforms_round_once(name, in_types, out_types):
    for call in random_calls(20, name, in_types, out_types):
        blob, inputs = build(call)
        exact, magnitude = direct_transform(call)
        terms = 2 * inputs[0][0].size
        for simulator, roundings in ((tosa, 1), (tosa_reference, terms)):
            real, imag = simulator.run(blob, inputs)
            bound = roundings * magnitude * 2.0**-24
            assert np.all(abs(real - exact.real) <= bound)
            assert np.all(abs(imag - exact.imag) <= bound)
