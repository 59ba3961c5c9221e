import pytest

from oprig import load_suite
from tests.serving import ROOT, outcome, run_all

MATRIX = {"data": [[1, 5, 2], [7, 4, 3]]}
AMAX = {"op": "amax.out", "inputs": [MATRIX, [1], False], "target": "portable"}
ADD = {"op": "add.out", "inputs": [MATRIX, MATRIX], "target": "portable"}
REFUSAL = {"expect": {"refusal": True}}


def zeros(*shape, **fields):
    return {"shape": shape, "fill": 0} | fields


# Each with the outcome that it should have.
CALLS = {
    "pytorch is the reference": (AMAX | {"out": zeros(2)}, "pass"),
    "wrong values": (
        AMAX | {"out": zeros(2), "expect": {"outputs": [{"data": [5, 8]}]}},
        "fail/mismatch",
    ),
    "a good call": (AMAX | {"out": zeros(2)} | REFUSAL, "fail/accepted"),
    "an unexpected refusal": (AMAX | {"out": zeros(3)}, "fail/run"),
    "shrinks": (AMAX | {"out": zeros(5, resizable=True)}, "pass"),
    "does not grow": (AMAX | {"out": zeros(1, resizable=True)} | REFUSAL, "pass"),
    "keeps its rank": (AMAX | {"out": zeros(5, 5, resizable=True)} | REFUSAL, "pass"),
    "unknown kernel": (
        {"op": "lgamma.out", "inputs": [MATRIX], "out": zeros(2, 3), "target": "portable"}
        | REFUSAL,
        "error/unsupported",
    ),
    "optimized": (ADD | {"out": zeros(2, 3), "kwargs": {"alpha": 2}}, "pass"),
    "optimized in a program": (ADD | {"op": "add.Tensor"}, "pass"),
    "portable overload": (
        ADD | {"op": "div.out_mode", "kwargs": {"rounding_mode": "floor"}, "out": zeros(2, 3)},
        "pass",
    ),
    "a number for a tensor": (
        ADD | {"inputs": [MATRIX, 2], "out": zeros(2, 3)} | REFUSAL,
        "error/invalid_job",
    ),
    "tensor list": (
        {"op": "cat.out", "inputs": [[MATRIX, MATRIX]], "out": zeros(4, 3), "target": "portable"},
        "pass",
    ),
    "channels last": (
        {
            "op": "relu.out",
            "inputs": [{"shape": [1, 2, 3, 4], "normal": [0, 1], "layout": "channels_last"}],
            "out": zeros(1, 2, 3, 4, layout="channels_last"),
            "target": "portable",
        },
        "pass",
    ),
    "abort": (
        AMAX | {"inputs": [zeros(2, 0, 3), [2], False], "out": zeros(2, 0)} | REFUSAL,
        "fail/run",
    ),
}


@pytest.fixture(scope="module")
def records(client):
    return run_all(client, {name: job for name, (job, _) in CALLS.items()})


@pytest.mark.parametrize(("name", "calls", "refusals"), [("fill", 85, 5), ("amax", 98, 33)])
def test_upstreams_kernel_tests_pass(client, name, calls, refusals):
    records = client.wait(client.submit_run(load_suite(ROOT / f"examples/{name}.yaml"))).jobs
    assert len({record.name for record in records}) == calls
    assert [(r.name, r.result.message) for r in records if outcome(r) != "pass"] == []
    assert sum("rejects the call" in r.result.message for r in records) == refusals
    assert {(r.result.runner, r.result.executed) for r in records} == {("executorch", "kernels")}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_its_outcome(records, name):
    assert outcome(records[name]) == CALLS[name][1], records[name].result.message


def test_an_abort_is_told_from_a_refusal(records):
    assert "SIGABRT" in records["abort"].result.message


def test_only_an_optimized_kernel_is_said_to_be_one(records):
    noted = {name for name, r in records.items() if "optimized kernel" in " ".join(r.result.notes)}
    assert noted == {"optimized", "optimized in a program"}
