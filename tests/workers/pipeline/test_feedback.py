"""A streaming model runs in a closed loop."""

import io

import numpy as np
import pytest
import torch
from torch import nn

import oprig
from oprig import CaptureError, CheckFailed
from oprig.capture import capture
from oprig.job.limits import Limits
from oprig_workers.judging.reference import Reference, Sample, SampleReferences
from oprig_workers.pipeline.kept_outputs import KeptOutputs
from tests.workers.tflite_models import Model

NOISE = torch.rand(300, 1, 8, generator=torch.Generator().manual_seed(0))
FRAMES = torch.cat([1 + NOISE[:100], 0.2 * NOISE[100:]])
FIRST = torch.full((1, 8), 1.5)
FIELDS = {"samples": FRAMES, "feedback": {1: 1}, "target": "u55"}


class Level(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def forward(self, x, h):
        h = (1 - self.rate) * h + self.rate * x
        return h * 2, h


def level_tflite(rate):
    model = Model()
    x, h = (model.input([1, 8], "float32", name=name) for name in "xh")

    def op(name, *operands, called):
        result = model.tensor([1, 8], "float32", name=called)
        return model.op(name, operands, result, f"{name.title()}Options")

    def times(tensor, factor, called):
        return op("MUL", tensor, model.constant(np.full((1, 8), factor), "float32"), called=called)

    new = op("ADD", times(h, 1 - rate, "kept"), times(x, rate, "taken"), called="new")
    return model.serialize([times(new, 2, "y"), new])


def float_states(rate):
    states = [FIRST]
    for frame in FRAMES:
        states.append(Level(rate)(frame, states[-1])[1])
    return torch.stack(states[1:])


MODELS = {"module": (Level, {"io": "quantized"}), "tflite": (level_tflite, True)}


@pytest.mark.parametrize("kind", MODELS)
def test_a_sound_state_passes_with_one_scale(client, kind):
    make, quantize = MODELS[kind]
    device = oprig.compile(
        make(0.3), (FRAMES[0], FIRST), quantize=quantize, client=client, **FIELDS
    )
    result = device.result
    taken, given = result.program.inputs[1], result.program.outputs[1]
    assert (taken.scale, taken.zero_point) == (given.scale, given.zero_point)
    kept = {
        name: np.load(io.BytesIO(client.download(result.artifacts[f"samples_{name}1.npy"])))
        for name in ("output", "float")
    }
    np.testing.assert_allclose(kept["float"], float_states(0.3), atol=1e-5)
    # The job, the device's own loop and the caller's all come to the same.
    parts = [device(FRAMES[:7])[1], device(FRAMES[7:])[1]]
    np.testing.assert_array_equal(torch.cat(parts), kept["output"])
    state = FIRST
    for frame in FRAMES[:5]:
        state = device(frame, state)[1]
    np.testing.assert_array_equal(state, kept["output"][4])
    device.reset()
    np.testing.assert_array_equal(device(FRAMES[0])[1], kept["output"][0])


@pytest.mark.parametrize("kind", MODELS)
def test_a_state_that_sticks_fails_and_says_so(client, kind):
    make, quantize = MODELS[kind]
    with pytest.raises(CheckFailed, match="the state in output 1 sticks") as raised:
        client.check(make(0.002), (FRAMES[0], FIRST), quantize=quantize, diagnose=False, **FIELDS)
    result = raised.value.record.result
    assert (result.cause, result.checks.numbers) == ("quantization", True)
    assert result.findings[0].kind == "state"


def test_calibration_follows_the_loop(client):
    class Sum(nn.Module):
        def forward(self, x, h):
            return x * 2, 0.9 * h + x

    quantize = {"calibration": FRAMES.flip(2), "io": "quantized"}
    result = client.check(Sum(), (FRAMES[0], FIRST * 0), quantize=quantize, **FIELDS)
    assert 15 < 255 * result.program.inputs[1].scale < 18


@pytest.mark.parametrize(
    ("inputs", "changes", "said"),
    [
        (None, {}, "needs the inputs"),
        ((FIRST, FIRST), {"feedback": {2: 1}}, "no input 2"),
        ((FIRST, FIRST), {"feedback": {1: 2}}, "no output 2"),
        ((FIRST, FIRST[:, :1]), {}, r"input 1 has the shape \[1, 1\]"),
        ((FIRST, FIRST), {"feedback": {0: 0, 1: 1}}, "every input is fed back"),
        ((FIRST, FIRST), {"feedback": [1]}, "an output's index for an input's"),
        ((FIRST, FIRST), {"samples": (FRAMES, FRAMES)}, "state is fed back"),
    ],
)
def test_a_loop_that_cannot_be_closed_is_refused(inputs, changes, said):
    with pytest.raises((CaptureError, oprig.InvalidRequest), match=said):
        capture(Level(0.5), inputs, **FIELDS | changes)


def test_outputs_are_kept_up_to_the_limit(tmp_path):
    (artifacts := tmp_path / "artifacts").mkdir()
    kept = KeptOutputs(artifacts, 5, Limits(max_kept_bytes=50), has_floats=True)
    for one in np.arange(10, dtype=np.float32).reshape(5, 2):
        kept.add([Sample([], [one], SampleReferences([Reference(-one)]))])
    assert not list(artifacts.iterdir())
    kept.finish()
    assert np.load(artifacts / "samples_float0.npy").tolist() == [[0, -1], [-2, -3], [-4, -5]]
    assert "first 3 samples" in kept.notes[0]
    assert "max_kept_bytes" in kept.notes[0]
