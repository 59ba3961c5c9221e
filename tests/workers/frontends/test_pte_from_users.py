"""Programs as people really make them: with the stock script, quantized I/O or several methods."""

import io
import random

import numpy as np
import pytest
import torch
from executorch.exir import to_edge

import oprig
from oprig.capture import capture
from oprig.capture.headers import read_header
from oprig.cli import main
from oprig.errors import InvalidRequest
from oprig_workers.frontends.pte import reading
from tests.jobs import normal, op, step, weight
from tests.serving import outcome, run_all
from tests.workers.stock_script import stock_export

torch.manual_seed(0)
NET = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval()
X = torch.randn(1, 3, 8, 8)
with torch.no_grad():
    Y = NET(X).numpy()
# The float model is a few steps from the quantized one.
NEAR = {"qtol": 4}


@pytest.fixture(scope="module")
def programs():
    flags = "-d", "-t", "ethos-u55-64"
    return {
        "floats": stock_export(NET, (X,), *flags),
        "integers": stock_export(NET, (X,), *flags, quantized_io=True),
    }


def run(client, program, inputs=None, **fields):
    job, blobs = capture(program, inputs, **fields)
    for data in blobs.values():
        client.upload(data)
    return client.run(job)


def array(client, record, name):
    return np.load(io.BytesIO(client.artifact(record, f"{name}.npy")))


def test_the_stock_scripts_program_runs_and_is_judged(client, programs):
    record = run(client, programs["floats"], X, expect={"outputs": Y}, tolerance=NEAR)
    result = record.result
    assert (outcome(record), record.target) == ("pass", "ethos-u55-64"), result.message
    assert (result.executed, result.outputs[0].weak) == ("command_stream", False)
    assert any("not as the Cortex-M build" in note for note in result.notes)
    assert result.program.kernels == [
        "cortex_m::dequantize_per_tensor.out",
        "cortex_m::quantize_per_tensor.out",
    ]
    wrong = run(client, programs["floats"], X, expect={"outputs": Y[..., ::-1]}, tolerance=NEAR)
    assert outcome(wrong) == "fail/mismatch"


def test_a_program_for_the_cpu_alone_runs_its_cortex_m_kernels(client):
    program = stock_export(NET, (X,), "-t", "cortex-m55")
    record = run(client, program, X, expect={"outputs": Y}, tolerance=NEAR)
    result = record.result
    assert (outcome(record), record.target, result.executed) == ("pass", "portable", "kernels")
    assert "cortex_m::quantized_conv2d.out" in result.program.kernels
    assert result.program.inputs[0].layout == "channels_last"
    assert any(
        "wants input 0 channels-last, and it was given contiguous" in n for n in result.notes
    )


def test_floats_go_in_and_come_out_of_integer_ends(client, programs):
    records = {
        name: run(client, program, X.double().numpy(), expect={"outputs": Y}, tolerance=NEAR)
        for name, program in programs.items()
    }
    assert set(map(outcome, records.values())) == {"pass"}
    np.testing.assert_array_equal(*(array(client, one, "output0") for one in records.values()))
    result = records["integers"].result
    assert [end.dtype for end in (*result.program.inputs, *result.program.outputs)] == ["int8"] * 2
    assert sum("the scale" in note for note in result.notes) == 2
    assert (
        result.performance.sram_bytes.value < records["floats"].result.performance.sram_bytes.value
    )


def test_steps_of_an_integer_output_count_as_steps(client, programs):
    first = run(client, programs["integers"], X)
    right, fed = array(client, first, "output0"), array(client, first, "program_input0")
    assert (right.dtype, fed.dtype) == (np.int8, np.int8)

    def off_by(steps, **fields):
        moved = right.copy()
        moved.flat[right.argmax()] -= steps
        return run(client, programs["integers"], fed, expect={"outputs": moved}, **fields).result

    assert (off_by(1).verdict, off_by(1).outputs[0].max_error_steps) == ("pass", 1)
    assert off_by(2).cause == off_by(1, tolerance={"qtol": 0}).cause == "mismatch"
    assert [off_by(n, tolerance={"qtol": 20}).verdict for n in (20, 21)] == ["pass", "fail"]


class Negating(torch.nn.Module):
    def forward(self, x):
        return -x


class Doubling(torch.nn.Module):
    def forward(self, x):
        return x + x


def with_methods(example, **modules):
    exported = {name: torch.export.export(module, (example,)) for name, module in modules.items()}
    return bytes(to_edge(exported, constant_methods={"version": 3}).to_executorch().buffer)


def test_integers_without_a_scale_are_exact_unless_the_job_says_otherwise(client):
    x = torch.tensor([1, 2, 3], dtype=torch.int8)
    program, expect = with_methods(x, forward=Negating()), {"outputs": -x + 1}
    assert outcome(run(client, program, x, expect=expect)) == "fail/mismatch"
    assert outcome(run(client, program, x, expect=expect, tolerance={"qtol": 1})) == "pass"
    floats = run(client, program, x.float())
    assert outcome(floats) == "error/invalid_job"
    assert "stores no scale" in floats.result.message


def test_a_method_is_chosen_or_listed(client):
    x = torch.tensor([1.0, 2.0])
    two = with_methods(x, negate=Negating(), double=Doubling())
    for program, fields, want in (
        (two, {"method": "negate"}, -x),
        (two, {"method": "double"}, 2 * x),
        (with_methods(x, negate=Negating()), {}, -x),
        (with_methods(x, double=Doubling(), forward=Negating()), {}, -x),
    ):
        assert outcome(run(client, program, x, expect={"outputs": want}, **fields)) == "pass"
    for fields in ({}, {"method": "negat"}, {"method": "version"}):
        record = run(client, two, x, **fields)
        assert outcome(record) == "error/invalid_job"
        assert "'double', 'negate'" in record.result.message


def test_a_layout_is_said_and_a_shape_is_explained(client, programs):
    moved = X.contiguous(memory_format=torch.channels_last)
    record = run(client, programs["floats"], moved, expect={"outputs": Y}, tolerance=NEAR)
    assert outcome(record) == "pass"
    assert "wants input 0 contiguous, and it was given channels-last" in record.result.notes[0]
    nhwc = run(client, programs["floats"], X.permute(0, 2, 3, 1).numpy())
    assert outcome(nhwc) == "error/invalid_job"
    assert "x.transpose(0, 3, 1, 2)" in nhwc.result.message


def test_a_bare_blob_says_its_target_and_gets_seeded_inputs(client, programs):
    job = {"program": {"blob": client.upload(programs["integers"])}}
    records = run_all(client, {"a": job, "b": job, "other": job | {"seed": 1}})
    assert {(outcome(one), one.target) for one in records.values()} == {("pass", "ethos-u55-64")}
    a, b, other = (one.result.artifacts["output0.npy"] for one in records.values())
    assert a == b != other
    assert "random, from the seed 0" in records["a"].result.notes[0]
    for place in ({"target": "ethos-u85"}, {"board": "corstone-320"}):
        message = client.run(job | place).result.message
        assert "ethos-u55-64" in message
        assert "ethos-u85-128" in message


def test_float_samples_are_classified_by_an_integer_program(client, programs):
    samples = torch.randn(6, 3, 8, 8)
    classes = NET(samples).argmax(1)
    for inputs in (samples, samples.double().numpy()):
        result = client.check(programs["integers"], samples=inputs, classes=classes)
        assert result.samples.accuracy.device > 0.9


def test_a_file_runs_with_no_flag(service, programs, tmp_path, capsys):
    (path := tmp_path / "model.pte").write_bytes(programs["floats"])
    assert main(["run", str(path), "--server", service.url]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert '-DEXECUTORCH_SELECT_OPS_LIST="cortex_m::dequantize_per_tensor.out,cortex_m::q' in shown
    assert "planned buffers" in shown
    path.write_bytes(programs["floats"][:40])
    assert main(["run", str(path), "--server", service.url]) == 2
    assert "damaged" in capsys.readouterr().err


def test_no_damage_gets_past_the_reader_of_headers(client, programs):
    rng, whole = random.Random(0), programs["floats"]
    for _ in range(2000):
        data = bytearray(whole[: rng.choice([len(whole), rng.randrange(8, len(whole))])])
        for _ in range(rng.randrange(1, 20)):
            data[rng.randrange(8, max(9, len(data))) % len(data)] = rng.randrange(256)
        assert read_header(bytes(data)).format == "pte"
    with pytest.raises(InvalidRequest, match="damaged"):
        client.submit({"program": {"blob": client.upload(whole[:40])}})


INTEGERS = {"quantize": {"io": "quantized"}}
TWO_DELEGATES = {
    "graph": [
        step("a", "linear", "$0", "$1"),
        step("b", "atan2", "$a", "$a"),
        step("y", "add", "$b", "$0"),
    ],
    "inputs": [normal(2, 8), weight(8, 8)],
    "expect": {"delegates": "any"},
}
WITH_STATE = {
    "graph": [
        step("y", "add", "$0", "$1"),
        step("w", "copy_", "$1", "$y"),
        step("z", "tanh", "$y"),
    ],
    "inputs": [normal(2, 8), weight(2, 8) | {"role": "buffer"}],
}


def test_a_job_compiles_integer_ends_that_give_the_same_numbers(client):
    conv = op("conv2d", normal(1, 3, 8, 8), weight(4, 3, 3, 3))
    jobs = {
        "int8": conv | {"target": "u55"},
        "16a8w": conv | {"target": "u85", "quantize": {"scheme": "16a8w"}},
        "tosa": conv | {"target": "tosa", "quantize": {}},
        "two readers": TWO_DELEGATES | {"target": "u55"},
        "state": WITH_STATE | {"target": "u55"},
    }
    integers = {
        n: j | {"quantize": j.get("quantize", {}) | {"io": "quantized"}} for n, j in jobs.items()
    }
    plain = run_all(client, jobs)
    for name, record in run_all(client, integers).items():
        result = record.result
        assert outcome(record) == "pass", (name, result.message)
        assert result.artifacts["output0.npy"] == plain[name].result.artifacts["output0.npy"]
        program = reading.load(client.artifact(record, "program.pte"))
        ports = [*program.inputs, *program.outputs]
        assert {port.dtype.name for port in ports} == {"int16" if name == "16a8w" else "int8"}
        ends = [*result.program.inputs, *result.program.outputs]
        assert [port.qparams.scale for port in ports] == [end.scale for end in ends]


def test_an_end_that_cannot_be_an_integer_fails(client):
    job = TWO_DELEGATES | {"graph": TWO_DELEGATES["graph"][:2], "target": "u55"}
    record = client.run(job | {"quantize": {"io": "quantized", "layers": {"b": False}}})
    assert outcome(record) == "fail/delegation"
    assert "output 0 stays in floats, as atan2 gives it" in record.result.message
    with pytest.raises(InvalidRequest, match="stay as they are"):
        oprig.Job.parse({"program": {"blob": "0" * 64}, "target": "u55"} | INTEGERS)


def test_a_steady_step_from_the_expected_outputs_is_a_mismatch(client, programs):
    own = array(client, run(client, programs["integers"], X, expect={"outputs": None}), "output0")
    turns = np.resize(np.int8([1, -1]), own.shape)
    for off, want in ((turns, "pass"), (abs(turns), "fail/mismatch")):
        expected = (own.astype(int) + off).clip(-128, 127).astype(own.dtype)
        record = run(client, programs["integers"], X, expect={"outputs": expected})
        assert outcome(record) == want, record.result.message
    assert "off by a steady -" in record.result.message
