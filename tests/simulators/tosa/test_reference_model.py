"""The wrapper keeps the reference model's crashes and noise away from its caller."""

import os
import signal

import numpy as np
import pytest
import tosa_reference_model

from oprig_simulators import Fault, Unsupported, tosa_reference
from oprig_simulators.tosa.dtypes import FP32, INT8, INT32
from tests.simulators.tosa.calls import elementwise, result


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (elementwise("POW", FP32, [-2], [2]), "unpredictable: OpPow"),
        (elementwise("INTDIV", INT32, [1], [0]), "unpredictable: OpIntDiv"),
        (elementwise("ADD", INT8, [1], [1]), "rejects the graph: .*ADD"),
        (elementwise("ADD", INT32, [1, 2], [1, 2, 3]), "rejects the graph: .*shape must match"),
    ],
)
def test_a_fault_carries_the_models_reason_and_prints_nothing(call, reason, capfd):
    with pytest.raises(Fault, match=reason):
        result(call, tosa_reference)
    assert capfd.readouterr() == ("", "")


def test_a_flood_of_complaints_does_not_block():
    with pytest.raises(Fault, match="unpredictable"):
        result(elementwise("POW", FP32, [-2] * 20_000, [2]), tosa_reference)


def test_a_rank_that_the_model_lacks_is_not_blamed_on_the_graph():
    call = elementwise("ABS", INT32, np.full((1,) * 7, -3))
    assert result(call).item() == 3
    with pytest.raises(Unsupported, match="no rank above 6"):
        result(call, tosa_reference)


def test_a_crash_is_not_blamed_on_the_graph(monkeypatch):
    monkeypatch.setattr(
        tosa_reference_model, "run", lambda *_: os.kill(os.getpid(), signal.SIGSEGV)
    )
    with pytest.raises(Unsupported, match=r"crashed \(Segmentation fault"):
        result(elementwise("ABS", INT32, [1]), tosa_reference)
