"""COND_IF and WHILE_LOOP."""

import numpy as np
import pytest

from oprig_simulators import Fault, Unsupported, tosa, tosa_reference
from oprig_simulators.tosa import interpreter
from oprig_simulators.tosa.dtypes import BOOL, INT32
from tests.simulators.tosa.programs import branch, collatz, loop

SIMULATORS = pytest.mark.parametrize("simulator", [tosa, tosa_reference])


@SIMULATORS
@pytest.mark.parametrize(("condition", "want"), [(True, [4, 3]), (False, [10, 5])])
def test_a_branch_runs_one_block(simulator, condition, want):
    inputs = [np.array([condition]), np.int32([13, 7]), np.int32([3, 2])]
    (output,) = simulator.run(branch(), inputs)
    assert output.tolist() == want


@SIMULATORS
def test_only_the_block_that_runs_can_break_a_require(simulator):
    operands = [np.int32([1, 2]), np.int32([0, 0])]
    assert simulator.run(branch(), [np.array([False]), *operands])[0].tolist() == [1, 2]
    with pytest.raises(Fault, match="unpredictable"):
        simulator.run(branch(), [np.array([True]), *operands])


@SIMULATORS
@pytest.mark.parametrize(("start", "steps"), [(1, 0), (2, 1), (6, 8), (27, 111)])
def test_a_loop_with_a_branch_inside(simulator, start, steps):
    outputs = simulator.run(collatz(), [np.int32([start]), np.int32([0])])
    assert [output.item() for output in outputs] == [1, steps]


@pytest.mark.parametrize(
    ("problem", "changes"),
    [
        ("no block named 'nowhere'", {"else_graph": "nowhere"}),
        ("the inputs of 'main' must be", {"else_graph": "main"}),
        ("the outputs of 'divide' must be", {"out_shape": [1, 2]}),
        ("the condition must be one BOOL", {"condition": (BOOL, [2])}),
        ("the condition must be one BOOL", {"condition": (INT32, [1])}),
    ],
)
def test_a_branch_must_fit_its_blocks(problem, changes):
    blob = branch(**changes)
    inputs = [np.ones(spec.shape, spec.dtype) for spec in tosa.load(blob).inputs]
    with pytest.raises(Fault, match=f"COND_IF .*{problem}"):
        tosa.run(blob, inputs)


def test_a_loop_that_stands_still_is_a_fault():
    with pytest.raises(Fault, match="never ends"):
        tosa.run(loop(step=0), [np.int32([1])])


def test_a_loop_that_outlasts_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_BLOCK_CALLS", 100)
    assert tosa.run(loop(step=-1), [np.int32([40])])[0].item() == 0
    with pytest.raises(Unsupported, match="more than 100 blocks"):
        tosa.run(loop(step=-1), [np.int32([60])])


def test_a_block_that_calls_itself_is_refused():
    with pytest.raises(Unsupported, match="nests more than"):
        tosa.run(loop(step=-1, body_graph="main"), [np.int32([1])])
