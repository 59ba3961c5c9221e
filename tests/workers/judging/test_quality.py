"""Trained models whose numbers are right, and that quantizing has or has not made useless."""

import math
from copy import deepcopy
from functools import cache

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from oprig import CheckFailed

DIGITS = load_digits()
X, Y = torch.tensor(DIGITS.data / 16, dtype=torch.float32), torch.tensor(DIGITS.target)
HELD_OUT = slice(1500, 1600)


def trained(outputs, wanted, loss=nn.functional.mse_loss):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, outputs))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        loss(model(X[:1500]), wanted[:1500]).backward()
        optimizer.step()
    return model.eval()


@cache
def classifier(classes=10):
    return trained(classes, Y, nn.functional.cross_entropy)


def with_one_class_switched_off(bias):
    """The unused class sets the output's scale, and leaves the others a few steps."""
    model = deepcopy(classifier(11))
    model[2].bias.data[10] = bias
    return model


def detector(pixels):
    """One head gives where the ink is, and a score for an odd digit."""
    ink = X.reshape(-1, 8, 8)
    box = [(ink.sum(axis) @ torch.arange(8.0)) / X.sum(1) / 8 for axis in (1, 2)]
    model = trained(3, torch.stack([*box, (Y % 2).float()], 1))
    model[2].weight.data[:2] *= pixels
    model[2].bias.data[:2] *= pixels
    return model


def checked(client, model, **fields):
    fields = {"samples": X[HELD_OUT], "quantize": {"calibration": X[:100]}} | fields
    try:
        return client.check(model.eval(), target="u55", diagnose=False, **fields), ""
    except CheckFailed as failure:
        return failure.record.result, str(failure)


def kinds(result):
    return {finding.kind for finding in result.findings}


def test_a_drop_in_accuracy_fails_by_default_and_gets_no_tolerance(client):
    model, loose = with_one_class_switched_off(-2000), {"frobenius": None, "cosine": None}
    result, said = checked(client, model, classes=Y[HELD_OUT], tolerance=loose)
    accuracy = result.samples.accuracy
    assert accuracy.float - accuracy.device > 0.05
    assert (result.cause, kinds(result)) == ("quantization", {"accuracy"})
    assert (result.checks.numbers, result.checks.accuracy) == (True, False)
    assert "would pass with" not in said + checked(client, model, classes=Y[HELD_OUT])[1]
    gated, _ = checked(client, model, classes=Y[HELD_OUT], expect={"max_accuracy_drop": 0.9})
    assert (gated.verdict, gated.checks.accuracy) == ("pass", True)


def test_a_gate_replaces_the_frobenius_check_of_its_output(client):
    model, gate = nn.Sequential(classifier(), nn.LogSoftmax(1)), {"max_accuracy_drop": 0.02}
    assert "frobenius" in kinds(checked(client, model, classes=Y[HELD_OUT])[0])
    result, said = checked(client, model, classes=Y[HELD_OUT], expect=gate)
    assert result.verdict == "pass", said
    assert any("takes the place of `frobenius`" in note for note in result.notes)
    strict = {"frobenius": 0.1}
    result, _ = checked(client, model, classes=Y[HELD_OUT], expect=gate, tolerance=strict)
    assert result.cause == "quantization"


def test_a_channel_that_one_head_loses_is_named(client):
    result, said = checked(client, detector(640))
    assert (result.cause, kinds(result)) == ("quantization", {"channel"})
    assert "channel 2 of output 0" in result.message
    assert result.outputs[0].quantization.channel == 2
    assert "would pass with" not in said


class Applying(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x):
        return self.function(self.model(x))


def anchors(*shape, axis):
    """A head with two boxes and a score along one axis. The score is rarely above zero."""
    torch.manual_seed(0)
    head, units = nn.Linear(64, math.prod(shape)), torch.full(shape, 640.0)
    units.select(axis, 2).fill_(1)
    with torch.no_grad():
        scores = head(X)
        head.bias -= torch.where(units.flatten() == 1, scores.quantile(0.9, dim=0), -1)
        gain = units.flatten() * 0.9 / head(X[HELD_OUT]).amax(0).clamp(min=0.1)
        head.weight *= gain[:, None]
        head.bias *= gain
    return Applying(head, lambda y: y.relu().reshape(1, *shape))


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 4, 4), 1), ((2, 3, 16), 1), ((3, 3, 3), 2), ((3, 4, 4), 0)]
)
def test_rare_scores_are_judged_in_any_layout(client, shape, axis):
    result, _ = checked(client, anchors(*shape, axis=axis))
    lost = result.outputs[0].quantization
    assert (kinds(result), lost.axis, lost.channel) == ({"channel"}, axis + 1, 2)


@pytest.mark.parametrize(("offset", "cause"), [(10, None), (1000, "quantization")])
def test_a_regressor_must_keep_its_signal_beside_an_offset(client, offset, cause):
    model = trained(1, Y[:, None] / 2)
    model[2].bias.data += offset
    assert checked(client, model)[0].cause == cause


SOUND = {
    "pixels from a sigmoid": lambda: Applying(
        trained(64, X, nn.functional.binary_cross_entropy_with_logits), lambda y: y.sigmoid() * 255
    ),
    "percentages, with unused classes": lambda: Applying(
        classifier(12), lambda y: y.softmax(1) * 100
    ),
    "a picture with blank borders": lambda: Applying(
        trained(64, X * 16), lambda y: y.reshape(1, 1, 8, 8)
    ),
    "a detector in one unit": lambda: detector(1),
    "logits": classifier,
    "a softmax": lambda: nn.Sequential(classifier(), nn.Softmax(1)),
    "a wide softmax": lambda: nn.Sequential(classifier(300), nn.Softmax(1)),
    "sigmoids": lambda: nn.Sequential(classifier(20), nn.Sigmoid()),
    "features after a ReLU": lambda: classifier()[:2],
    "an autoencoder with blank borders": lambda: trained(64, X),
    "an autoencoder of raw pixels": lambda: trained(64, X * 16),
}


@pytest.mark.parametrize("name", SOUND)
def test_small_channels_in_a_shared_unit_pass(client, name):
    result, said = checked(client, SOUND[name]())
    assert result.verdict == "pass", said
    assert (result.calibrated_on, result.checks.accuracy) == ("calibration", None)


def test_a_result_says_what_it_was_calibrated_on(client):
    on_samples, _ = checked(client, classifier(), quantize=True, classes=Y[HELD_OUT])
    on_input = client.check(classifier(), X[:1], board="himax-we2")
    assert (on_samples.calibrated_on, on_input.calibrated_on) == ("samples", "input")
    assert on_input.checks.model_dump() == {
        "numbers": True,
        "accuracy": None,
        "fit": True,
        "speed": None,
    }
