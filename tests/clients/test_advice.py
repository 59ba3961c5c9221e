"""Each piece of advice is pasted into the job that got it, which must then pass."""

import re

import pytest
import torch
from ruamel.yaml import YAML
from torch import nn

import oprig
from oprig.capture import capture
from oprig.job.change import changed
from oprig.reports.explanation import explain
from oprig.spelling import in_yaml

NPU = "ethos-u55-128"


class Offset(nn.Module):
    """Between `lift` and `drop`, the signal is a small part of its range."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Tanh(), nn.Sigmoid()
        self.lift, self.drop = nn.Linear(8, 8), nn.Linear(8, 8)
        for layer, bias in ((self.lift, 300), (self.drop, -300)):
            layer.weight.data = torch.eye(8) * 127 / 127.5
            nn.init.constant_(layer.bias, bias)

    def forward(self, x):
        return self.last(self.drop(self.lift(self.first(x))))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Linear(8, 4), nn.Sigmoid()
        self.boxes.weight.data *= 300

    def forward(self, x):
        return torch.cat([self.boxes(x), self.scores(x)], dim=1)


with torch.random.fork_rng():
    torch.manual_seed(0)
    X, MANY = torch.randn(4, 8), torch.randn(6, 1, 8)
    LINEAR, OFFSET, DETECTOR = nn.Linear(8, 4), Offset(), Detector()


def failure(client, model, x, **fields):
    with pytest.raises(oprig.CheckFailed) as raised:
        client.check(model, x, **{"target": NPU} | fields)
    return str(raised.value)


def pasted(field, text):
    found = re.search(rf"{field}: \{{.*\}}", text)
    assert found, text
    return YAML(typ="safe").load(found[0])


@pytest.mark.parametrize(
    ("model", "quantize", "why", "settings"),
    [
        (LINEAR, {"calibration": [X / 10]}, "outside the calibrated range", "calibration: null"),
        (LINEAR, {"calibration": [X * 200]}, "a small part of the calibrated", "calibration: null"),
        (lambda x: x * 1e-5, {"per_channel": False}, "least scale", "per_channel: false, epsilon"),
        (OFFSET, True, "`lift` and `drop` need 16 bits", "layers: {lift: 16a8w, drop: 16a8w}"),
        (DETECTOR, True, "share one scale: `scores` reaches .*`boxes`", "scores: 16a8w"),
    ],
    ids=["clipped", "dwarfed", "least scale", "16 bits", "shared scale"],
)
def test_a_poor_quantization_says_why_and_what_to_try(client, model, quantize, why, settings):
    text = failure(client, model, X, quantize=quantize)
    assert text.startswith("fail/quantization")
    assert re.search(why, text), text
    assert settings in text
    assert client.check(model, X, target=NPU, **pasted("quantize", text)).verdict == "pass"


def test_no_setting_is_offered_that_does_not_work(client):
    text = failure(client, lambda x: torch.cat([x * 1e7, x.sigmoid()]), X)
    assert "share one scale" in text
    assert "quantize: {" not in text


def miscompiled(x):
    return torch.neg(torch.relu(x))


def test_a_tolerance_covers_every_cause_and_keeps_the_jobs_own(client):
    def model(x):
        return miscompiled(x), x * 1e-5

    text = failure(client, model, X, tolerance={"rtol": 0.1, "qtol": 3, "cosine": None})
    advice = pasted("tolerance", text)
    assert advice["tolerance"].items() >= {"rtol": 0.1, "qtol": 3, "cosine": None}.items()
    assert advice["tolerance"].keys() >= {"atol", "frobenius"}
    assert client.check(model, X, target=NPU, **advice).verdict == "pass"


def test_a_tolerance_covers_every_sample(client):
    advice = pasted("tolerance", failure(client, miscompiled, MANY[0], samples=MANY))
    assert client.check(miscompiled, MANY[0], target=NPU, samples=MANY, **advice).verdict == "pass"


def test_advice_on_a_data_set_keeps_its_accuracy(client):
    fields = {
        "samples": MANY,
        "classes": LINEAR(MANY).argmax(-1).flatten(),
        "expect": {"min_accuracy": 1.0},
        "tolerance": {"frobenius": None, "cosine": None},
    }
    text = failure(client, LINEAR, MANY[0], quantize={"calibration": MANY / 100}, **fields)
    assert "under min_accuracy" in text
    result = client.check(LINEAR, MANY[0], target=NPU, **fields, **pasted("quantize", text))
    assert result.samples.accuracy.device == 1


def test_no_tolerance_is_offered_where_something_else_fails_too(client):
    job, blobs = capture(miscompiled, X, target=NPU, expect={"max_cycles": 1})
    for data in blobs.values():
        client.upload(data)
    lines = explain(client.wait(client.submit(job)).result)
    (advice,) = [line for line in lines if "would pass" in line]
    assert advice.startswith("no tolerance would pass by itself: the job also fails by budget")


def test_a_model_in_training_mode_is_told_to_leave_it(client):
    model = nn.Sequential(LINEAR, nn.BatchNorm1d(4), nn.Dropout())
    with pytest.raises(oprig.CaptureError, match=r"training mode: call `model.eval\(\)`"):
        capture(model, X, target=NPU)
    assert re.search(r"training mode, so `1` .*`model.eval\(\)`", failure(client, model[:2], X))
    notes = client.check(model.eval(), X, target=NPU).notes
    assert not any("training" in note for note in notes)


def test_noise_is_not_taken_for_training_mode():
    with pytest.raises(oprig.CaptureError, match="give them as an input"):
        capture(lambda x: x + torch.randn_like(x), X, target=NPU)


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_settings_read_back_as_they_were(version):
    names = ("0", "1.0", "no", "$a", "a: b", "layer1.0", "step 0")
    settings = {"epsilon": 1e-12, "cosine": None, "layers": dict.fromkeys(names, "16a8w")}
    text = f"%YAML {version}\n---\n{in_yaml(settings)}"
    assert YAML(typ="safe", pure=True).load(text) == settings


def test_advice_on_memory_was_run_and_can_be_merged(client):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), torch.randn(1, 3, 32, 32)
    fields = {"target": NPU, "quantize": {"calibration": [x]}, "expect": {"max_sram_bytes": 24_000}}
    job, blobs = capture(model, x, **fields)
    for data in blobs.values():
        client.upload(data)
    result = client.run(job).result
    (advice,) = result.advice
    assert (result.cause, advice.tried) == ("budget", True)
    assert advice.paste == "quantize: {io: quantized}"
    assert "Keep its `quantize.calibration`" in advice.summary
    assert client.run(changed(job, advice.fields)).result.verdict == "pass"
    assert client.run(changed(job, {"diagnose": False})).result.advice[0].tried is False
