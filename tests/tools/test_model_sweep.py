"""A quick part of the sweep of whole models."""

import pytest

from oprig_workers.internals import shortcuts
from tools.sweeps.models.trials import KINDS, try_model
from tools.sweeps.models.zoo import ZOO


@pytest.fixture(scope="module")
def rows():
    cases = [("ssd", "ethos-u85", "int8"), ("dilated-tcn", "ethos-u55", "16a8w")]
    with shortcuts.apply():
        return [try_model(name, ZOO[name], target, scheme, 12) for name, target, scheme in cases]


def test_right_models_pass(rows):
    assert [row.outcome for row in rows] == ["pass", "pass"], [row.message for row in rows]


def test_faults_that_change_an_output_are_caught_and_located(rows):
    changing = [fault for row in rows for fault in row.planted if fault.changes]
    assert {fault.kind for fault in changing} == set(KINDS)
    assert {fault.side for fault in changing} == {"before Vela", "after Vela"}
    assert [fault for fault in changing if not fault.caught] == []
    assert [fault for fault in changing if fault.side == "before Vela" and not fault.located] == []
