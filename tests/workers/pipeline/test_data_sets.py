"""One job, many samples, through a real service."""

import asyncio
import io
import re
import runpy
from functools import partial

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from oprig import AsyncClient, Job
from oprig.capture import capture
from oprig.cli import main
from oprig.diagnosis.worst_sample import on_worst_sample
from tests.jobs import NEG_OF_RELU, WRONG_STATE, normal, op, step
from tests.serving import ROOT, oprig, outcome, run_all

# `abs` takes the last for a 0, and the second is a tie once it is quantized.
SCORES = [[9, 1, 2], [5, 5.001, 1], [1, 2, -8], [1, 7, 3], [-6, 1, 2]]
CLASSES = [0, 1, 2, 1, 2]


def classified(classes=CLASSES, **more):
    samples = {"inputs": [{"data": SCORES}], "classes": {"data": classes}}
    return op("abs", normal(1, 3), samples=samples, **{"target": "ethos-u55"} | more)


# ExecuTorch's fault shows only where a value is positive.
ONE_WRONG = NEG_OF_RELU | {
    "samples": {"inputs": [{"data": [[-1, -2, -3, -4], [-2] * 4, [-1, 3, -1, 2], [-5] * 4]}]}
}
FRAMES = {"inputs": [{"data": [[1, 2], [3, 4], [5, 6]]}]}
SUMMING = {
    "graph": [step("y", "add", "$0", "$1"), step("w", "copy_", "$1", "$y")],
    "inputs": [normal(2), {"data": [0, 0], "constant": True, "role": "buffer"}],
    "outputs": ["$y"],
    "samples": FRAMES | {"ordered": True},
    "expect": {"delegates": "any"},
}
GRID = 0.1, 0, -128, 127, "torch.int8"
JOBS = {
    "quantized": classified(),
    "the samples again": classified(quantize={"calibration": [[{"data": [x]}] for x in SCORES]}),
    "calibrated": classified(quantize={"calibration": [[{"data": [[9, -9, 0]]}]]}),
    "float": classified(target="tosa"),
    "gates met": classified(expect={"min_accuracy": 0.6, "max_accuracy_drop": 0.2}),
    "too low": classified(expect={"min_accuracy": 0.61}),
    "dropped": classified(expect={"max_accuracy_drop": 0.19}),
    "out of range": classified([0, 1, 3, 1, 2]),
    "negative": classified([0, -1, 2, 1, 2]),
    "one-hot": classified(np.eye(3, dtype=int)[CLASSES].tolist()),
    "one wrong": ONE_WRONG,
    "already quantized": {
        "graph": [
            step("q", "quantized_decomposed.quantize_per_tensor", "$0", *GRID),
            step("d", "quantized_decomposed.dequantize_per_tensor", "$q", *GRID),
            step("y", "abs", "$d"),
        ],
        "inputs": [normal(1, 3)],
        "samples": classified()["samples"],
        "target": "ethos-u55",
        "expect": {"delegates": "any", "max_accuracy_drop": 1},
    },
    "alone": op("abs", normal(1, 3), target="ethos-u55"),
    "ordered on numpy": SUMMING | {"target": "ethos-u55"},
    "ordered on the host": SUMMING | {"target": "portable"},
    "unordered": SUMMING | {"target": "portable", "samples": FRAMES},
    "wrong state": WRONG_STATE | {"samples": ONE_WRONG["samples"] | {"ordered": True}},
}


@pytest.fixture(scope="module")
def records(client):
    return run_all(client, JOBS)


def artifact(client, record, name):
    return np.load(io.BytesIO(client.artifact(record, name))).tolist()


def test_each_form_of_the_model_has_its_own_accuracy(records):
    quantized, floats = records["quantized"].result, records["float"].result
    assert (quantized.verdict, quantized.executed) == ("pass", "command_stream")
    assert quantized.samples.accuracy.model_dump() == {
        "float": 0.8,
        "quantized": 0.6,
        "device": 0.6,
    }
    assert (quantized.samples.count, quantized.samples.failed) == (5, 0)
    assert floats.samples.accuracy.model_dump() == {"float": 0.8, "quantized": None, "device": 0.8}
    assert (quantized.samples.agreement, floats.samples.agreement) == (0.8, 1)


@pytest.mark.parametrize(
    ("name", "want", "words"),
    [
        ("gates met", "pass", "in each of 5 samples; the accuracy on the device is 60.00%"),
        ("too low", "fail/quantization", "60.00%, under min_accuracy, 61.00%"),
        ("dropped", "fail/quantization", "from 80.00% in floats to 60.00%"),
        ("out of range", "error/invalid_job", "sample 2 has the class 3, but the model's classes"),
        ("negative", "error/invalid_job", "sample 1 has the class -1"),
        ("one-hot", "error/invalid_job", "look one-hot"),
        ("one wrong", "fail/mismatch", "1 of 4 samples are wrong; in sample 2, "),
        ("wrong state", "fail/mismatch", "of 4 samples are wrong; in sample 2, "),
        ("already quantized", "error/unsupported", "no float model to compare with"),
    ],
)
def test_a_data_set_gets_its_verdict(records, name, want, words):
    assert outcome(records[name]) == want, records[name].result.message
    assert words in records[name].result.message


def test_the_files_are_those_of_the_worst_sample(client, records):
    record = records["one wrong"]
    assert (record.result.samples.failed, record.result.samples.worst) == (1, 2)
    assert artifact(client, record, "input0.npy") == [-1, 3, -1, 2]


@pytest.mark.parametrize(
    ("name", "calibrated_on", "words"),
    [
        ("alone", "input", "tells nothing about its accuracy"),
        ("quantized", "samples", "calibrated on the samples that it was checked on"),
        ("the samples again", "samples", "calibrated on the samples that it was checked on"),
        ("calibrated", "calibration", None),
        ("float", None, None),
    ],
)
def test_a_result_says_what_it_was_calibrated_on(records, name, calibrated_on, words):
    result = records[name].result
    notes = [note for note in result.notes if "calibrated" in note]
    assert result.calibrated_on == calibrated_on
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.parametrize("name", ["ordered on numpy", "ordered on the host", "unordered"])
def test_state_carries_over_only_between_ordered_samples(client, records, name):
    record = records[name]
    assert outcome(record) == "pass", record.result.message
    frames = np.array(FRAMES["inputs"][0]["data"])
    sums = frames if name == "unordered" else frames.cumsum(0)
    want = sums[record.result.samples.worst]
    assert artifact(client, record, "output0.npy") == pytest.approx(want, abs=0.2)
    assert [output.passed for output in record.result.outputs] == [True, True]


def test_a_runner_that_loads_the_program_anew_takes_no_ordered_samples(lab):
    record = lab.client.run(JOBS["ordered on numpy"] | {"runner": "fvp"})
    assert outcome(record) == "error/no_runner"
    assert "state would not carry over" in record.result.message


class Weighted(nn.Module):
    def forward(self, picture, gain):
        return (picture * gain).mean((2, 3))


def test_several_inputs_keep_their_order_and_layout(client):
    pictures = torch.randn(6, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    gains = pictures.flip(0)[:, :, :1, :1] + 2
    inputs = pictures[:1].contiguous(memory_format=torch.channels_last), gains[:1].contiguous()
    data = {"samples": (pictures, gains), "classes": Weighted()(pictures, gains).argmax(1)}
    program = to_edge(torch.export.export(nn.Flatten(), (gains[:1].contiguous(),))).to_executorch()
    result = client.check(Weighted(), inputs, target="tosa", **data)
    assert (result.samples.accuracy.device, result.samples.failed) == (1, 0)

    classes = gains.flatten(1).argmax(1)
    classes[4] = (classes[4] + 1) % 3
    result = client.check(program, samples=gains, classes=classes, target="portable")
    assert result.samples.accuracy.model_dump() == {
        "float": None,
        "quantized": None,
        "device": 5 / 6,
    }
    assert (result.compared, result.samples.worst, result.samples.agreement) == ("nothing", 4, None)


def test_a_program_that_faults_names_the_sample(client):
    table, first = nn.Embedding(3, 2), torch.tensor([0])
    program = to_edge(torch.export.export(table, (first,))).to_executorch()
    job, blobs = capture(program, samples=torch.tensor([0, 1, 7, 2]), target="portable")
    for data in blobs.values():
        client.upload(data)
    record = client.run(job)
    assert (outcome(record), record.result.message[:12]) == ("fail/run", "in sample 2,")
    assert artifact(client, record, "input0.npy") == [7]


def test_the_command_reports_accuracy_and_a_drop_is_a_regression(service, tmp_path):
    program = to_edge(torch.export.export(nn.ReLU(), (torch.ones(1, 3),))).to_executorch()
    (tmp_path / "relu.pte").write_bytes(program.buffer)
    np.savez(tmp_path / "data.npz", x=np.array(SCORES), y=CLASSES, worse=[0, 1, 2, 0, 2])

    def run(classes, *more):
        line = f"run relu.pte --target portable --samples data.npz:x --classes data.npz:{classes}"
        return oprig(*line.split(), "--server", service.url, *more, cwd=tmp_path)

    (tmp_path / "base.json").write_text(run("y", "--json").stdout)
    reports = "--junit", "junit.xml", "--markdown", "summary.md"
    worse = run("worse", "--baseline", "base.json", "--regressions-only", *reports)
    assert worse.returncode == 1
    assert "drop  relu  portable float: accuracy 0.8 -> 0.6" in worse.stdout
    for text in (worse.stdout, *((tmp_path / name).read_text() for name in reports[1::2])):
        assert "60.00% device" in text
        assert re.search(r"5 run; worst: 2 \(expected \d, got \d\), 3 ", text)


def test_a_diagnosis_takes_the_worst_sample_with_the_same_calibration(service, records, capsys):
    def command(name, job):
        return main([name, records[job].id, "--server", service.url]), *capsys.readouterr()

    async def alone():
        async with AsyncClient(service.url) as client:
            return await on_worst_sample(client, Job.parse(ONE_WRONG), or_whole=False)

    job = asyncio.run(alone())
    assert (job.samples, job.inputs[0].data) == (None, [-1, 3, -1, 2])
    assert [x.data for (x,) in job.quantize.calibration] == ONE_WRONG["samples"]["inputs"][0][
        "data"
    ]
    code, out, _ = command("explain", "one wrong")
    assert (code, "(neg) is the first node" in out) == (0, True)
    code, _, err = command("shrink", "too low")
    assert (code, "over its samples as a whole" in err) == (2, True)


def test_the_digits_example_gets_its_accuracy_on_a_u55(service, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setenv("OPRIG_SERVER", service.url)
    result = runpy.run_path(ROOT / "examples/digits/digits.py")["main"](["--samples", "40"])
    assert (result.executed, result.compared) == ("command_stream", "followed")
    assert (result.samples.count, result.samples.failed) == (40, 0)
    assert result.samples.accuracy.device >= 0.9
