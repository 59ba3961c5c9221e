import io

import numpy as np
import pytest

from oprig import load_suite
from oprig_simulators import Corrupt, Fault, vulkan
from oprig_simulators.errors import TimedOut
from oprig_workers.messages.stop import Stop
from oprig_workers.targets import vgf
from tests.serving import ROOT, outcome, run_all
from tests.simulators.corstone.checkout import write_script

X = {"shape": [2, 3], "uniform": [-1, 1]}
SUB = {"op": "sub.Tensor", "inputs": [X, X], "target": "vgf"}
IMAGE = {"shape": [1, 4, 5, 6], "uniform": [-1, 1]}
# The whole example is slow: each job has its shaders compiled.
SAMPLED = ("cosh/rand", "cosh/biggest", "masked_fill/inf")

JOBS = {
    "sub": SUB,
    "no dimensions": SUB | {"inputs": [X | {"shape": []}] * 2},
    "bfloat16": SUB | {"inputs": [X | {"dtype": "bfloat16"}] * 2},
    "bool output": SUB | {"op": "gt.Tensor"},
    "twelve outputs": {"op": "unbind", "inputs": [X | {"shape": [12, 2]}], "target": "vgf"},
    "channels last": {
        "op": "conv2d",
        "inputs": [
            IMAGE | {"layout": "channels_last"},
            IMAGE | {"shape": [2, 4, 3, 3], "constant": True},
        ],
        "target": "vgf",
    },
    "own shader": {
        "op": "grid_sampler_2d",
        "inputs": [IMAGE, {"shape": [1, 3, 3, 2], "uniform": [-1, 1]}, 0, 0, False],
        "target": "vgf",
    },
}
# ExecuTorch drops the first input from the graph, and still passes it to the delegate.
DROPPED_INPUT = {
    "graph": [
        {"name": "twos", "op": "full_like", "args": ["$0", 2.0]},
        {"op": "sub.Tensor", "args": ["$1", "$twos"]},
    ],
    "inputs": [X, X],
    "target": "vgf",
}


@pytest.fixture(scope="module")
def records(client):
    return run_all(client, JOBS | {"dropped input": DROPPED_INPUT})


@pytest.fixture(scope="module")
def subtraction(client, records):
    return client.artifact(records["sub"], "delegate0.vgf")


def test_upstreams_cases_pass_in_float_and_int8(client):
    example = load_suite(ROOT / "examples/vgf.yaml").run
    assert example.size == 2 * (15 + 8)
    jobs = [entry for entry in example.entries() if entry["name"] in SAMPLED]
    results = [record.result for record in client.wait(client.submit_run(jobs)).jobs]
    assert [(r.verdict, r.runner, r.executed) for r in results] == [("pass", "vulkan", "vgf")] * 6


@pytest.mark.parametrize("name", JOBS)
def test_each_kind_of_input_and_output_gets_through(records, name):
    result = records[name].result
    assert (result.verdict, result.executed) == ("pass", "vgf"), result.message
    assert any("emulation layer, on" in note for note in result.notes)


def test_a_delegate_that_does_not_fit_its_call_fails(records):
    assert outcome(records["dropped input"]) == "fail/run"
    assert "1 inputs and 1 outputs, but is called with 3" in records["dropped input"].result.message


def test_a_compiled_program_is_run_from_its_vgf(client, records):
    pte = client.upload(client.artifact(records["sub"], "program.pte"))
    inputs = [{"shape": [2, 3], "fill": 5}, {"shape": [2, 3], "fill": 3}]
    record = client.run({"program": {"blob": pte}, "inputs": inputs, "target": "vgf"})
    assert np.load(io.BytesIO(client.artifact(record, "output0.npy"))).tolist() == [[2] * 3] * 2


def test_a_damaged_vgf_is_the_programs_fault(subtraction):
    with pytest.raises(Corrupt):
        vulkan.arity(subtraction[:200])
    with pytest.raises(Corrupt):
        vulkan.run(subtraction[:200], [], timeout_s=300)


def test_an_input_of_another_size_is_refused(subtraction):
    with pytest.raises(Fault, match=r"input 0 of the delegate is float32\[5\]"):
        vulkan.run(subtraction, [np.zeros(5, np.float32)] * 2, timeout_s=300)


def test_a_run_has_a_time_limit(subtraction):
    with pytest.raises(TimedOut):
        vulkan.run(subtraction, [np.zeros((2, 3), np.float32)] * 2, timeout_s=0)


def test_without_a_driver_the_job_is_told_the_command(lab):
    record = lab.client.run(SUB)
    assert outcome(record) == "error/no_runner"
    assert "apt-get install mesa-vulkan-drivers libvulkan1" in record.result.message


def test_without_arms_tools_the_reason_has_the_command(monkeypatch):
    monkeypatch.delenv(vgf.SETTING, raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "pip install '.[vgf]'" in vgf.converter_missing.__wrapped__()


def test_a_converter_that_cannot_start_is_not_offered(tmp_path, monkeypatch):
    script = write_script(tmp_path / "converter", "echo GLIBC_2.38 not found >&2; exit 1")
    monkeypatch.setenv(vgf.SETTING, str(script))
    assert "GLIBC_2.38 not found" in vgf.converter_missing.__wrapped__()


@pytest.mark.parametrize(
    ("script", "cause", "message"),
    [
        (
            "echo error: no such operator >&2; exit 1",
            "compile",
            "status 1: error: no such operator",
        ),
        ("kill -KILL $$", "lab", "killed by SIGKILL"),
    ],
)
def test_a_converters_failure_has_its_cause(tmp_path, monkeypatch, script, cause, message):
    from executorch.backends.arm.vgf import backend

    monkeypatch.setenv(vgf.SETTING, str(write_script(tmp_path / "converter", script)))
    with vgf.watch({}), pytest.raises(Stop, match=message) as stop:
        backend.vgf_compile(b"", [])
    assert stop.value.finding.cause == cause
