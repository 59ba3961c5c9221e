"""A `.tflite` meets the same judge: traced rounding passes, and a useless model does not."""

import numpy as np
import pytest

from oprig import CaptureError
from oprig.capture import capture
from oprig_workers.frontends.tflite.compiling import compile_model
from oprig_workers.frontends.tflite.model import load
from oprig_workers.judging.inputs import InputRange
from oprig_workers.judging.quant_params import QuantParams
from tests.serving import outcome
from tests.workers import tflite_models as models
from tests.workers.frontends.test_tflite import array, micro, run, with_another_bias
from tests.workers.in_process import result_of
from tools.conformance.tflite.building import Model

RANDOM = np.random.default_rng(0)
PICTURES = RANDOM.integers(-128, 128, (12, 1, 8, 8, 3), np.int8)


def summed(*, amplified):
    model = Model()
    x = models.conv(model, model.input([1, 8, 8, 3], "int8", 0.03), 16, 1)
    y = model.tensor([1, 8, 16], "int8", 0.07)
    model.op("SUM", [x, model.constant([1])], y, "ReducerOptions")
    if amplified:
        weights = model.constant(RANDOM.integers(-127, 128, (32, 128)), "int8", 0.01)
        scores = model.tensor([1, 32], "int8", 0.15)
        y = model.op("FULLY_CONNECTED", [y, weights, None], scores, "FullyConnectedOptions")
    return model.serialize([y])


@pytest.mark.parametrize("amplified", [False, True], ids=["last", "inner"])
@pytest.mark.parametrize("ordered", [False, True], ids=["apart", "ordered"])
def test_velas_rounding_of_a_sum_passes_with_a_note(client, amplified, ordered):
    data = summed(amplified=amplified)
    record = run(client, data, samples=PICTURES, ordered=ordered, target="u85")
    result = record.result
    assert (outcome(record), result.compared) == ("pass", "followed"), result.message
    assert any("Vela's SUM rounds otherwise" in note for note in result.notes)
    plain = micro(data, array(client, record, "input0")).astype(int)
    assert abs(array(client, record, "output0") - plain).max() > amplified


@pytest.mark.parametrize("amplified", [False, True], ids=["last", "inner"])
@pytest.mark.parametrize(
    "programs",
    [["frontends.tflite.frontend"], ["frontends.tflite.frontend", "frontends.tflite.rounding"]],
)
def test_a_fault_beside_that_rounding_fails(monkeypatch, amplified, programs):
    def faulty(data, settings):
        return compile_model(with_another_bias(data, "conv1"), settings)

    for module in programs:
        monkeypatch.setattr(f"oprig_workers.{module}.compile_model", faulty)
    job, blobs = capture(summed(amplified=amplified), PICTURES[0], target="u85")
    assert result_of(job.to_json(), blobs).cause == "mismatch"


def joining(box_scale):
    """A detector's last ops: the scores are put on the scale of the boxes."""
    model = Model()
    boxes, scores = model.input([1, 4], "int8", box_scale), model.input([1, 2], "int8", 1 / 256)
    alike = model.op("QUANTIZE", [scores], model.tensor([1, 2], "int8", box_scale))
    both = model.tensor([1, 6], "int8", box_scale)
    return model.serialize(
        [model.op("CONCATENATION", [boxes, alike], both, "ConcatenationOptions", axis=1)]
    )


def test_a_rescale_that_collapses_a_tensor_fails(client):
    result = run(client, joining(2.5), target="u55").result
    assert (result.cause, result.findings[0].kind) == ("quantization", "collapse")
    assert "a QUANTIZE collapses" in result.message
    assert (result.checks.numbers, result.checks.accuracy) == (True, False)
    assert outcome(run(client, joining(0.01), target="u55")) == "pass"


@pytest.mark.parametrize(("scale", "cause"), [(2.5, "quantization"), (1 / 256, None)])
def test_a_product_that_collapses_fails(client, scale, cause):
    model = Model()
    scores = [model.input([1, 8], "int8", 1 / 256, -128) for _ in "ab"]
    product = model.op("MUL", scores, model.tensor([1, 8], "int8", scale, -128), "MulOptions")
    assert run(client, model.serialize([product]), target="u55").result.cause == cause


def test_a_bound_that_needs_a_float_model_is_not_dropped_in_silence(client):
    result = run(client, models.classifier(), target="u55", tolerance={"cosine": 0.99}).result
    assert "tolerance.cosine has no effect, as there is no float model." in result.notes


@pytest.mark.parametrize("floats", [False, True], ids=["int8 input", "float input"])
@pytest.mark.parametrize(
    ("most", "kind", "words"),
    [
        (255, "clipping", "to 255, and the model takes -4.031 to 4"),
        (0.2, "collapse", "span only"),
        (np.inf, "clipping", "100% of"),
    ],
)
def test_floats_in_the_wrong_unit_fail(client, floats, most, kind, words):
    data = models.classifier(floats=floats)
    pixels = (PICTURES.astype(np.float32) + 128) / 255
    with pytest.raises(CaptureError, match="sample 0 holds a NaN"):
        run(client, data, samples=pixels * np.nan, target="u55")
    result = run(
        client, data, samples=np.where(pixels, most, 0).astype("f") * pixels, target="u55"
    ).result
    assert (result.cause, result.findings[0].kind) == ("quantization", kind)
    assert words in result.message
    assert outcome(run(client, data, samples=pixels, target="u55")) == "pass"


@pytest.mark.parametrize(("value", "kinds"), [(1.001, []), (1.01, ["clipping"])])
def test_a_mask_at_the_very_end_of_a_16_bit_range_does_not_clip(value, kinds):
    seen = InputRange(0, QuantParams(1 / 32767, 0, -32767, 32767))
    seen.add([np.array([0, value], np.float32)])
    assert [finding.kind for finding in seen.findings()] == kinds


def saturating():
    model = Model()
    x = model.input([1, 64], "int8", 0.1)
    weights = model.constant(RANDOM.integers(-127, 128, (12, 64)), "int8", 0.01)
    y = model.tensor([1, 12], "int8", 0.01)
    return model.serialize(
        [model.op("FULLY_CONNECTED", [x, weights, None], y, "FullyConnectedOptions")]
    )


def test_random_inputs_do_not_saturate_the_outputs_and_inputs_that_do_are_weak(client):
    data = saturating()
    drawn = run(client, data, target="u55")
    assert (outcome(drawn), drawn.result.outputs[0].weak) == ("pass", False)
    assert (abs(array(client, drawn, "output0").astype(int)) < 127).mean() >= 1 / 3
    weights = load(data).main.ops[0].inputs[1]
    loud = np.where(RANDOM.random((1, weights.shape[1])) < 0.5, -128, 127).astype(np.int8)
    assert set(micro(data, loud).ravel()) <= {-128, 127}
    assert run(client, data, loud, target="u55").result.outputs[0].weak
