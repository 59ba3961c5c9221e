"""A `.tflite` beside the one that it was made from, and a float one that oprig quantizes."""

import numpy as np
import pytest

from oprig.errors import InvalidRequest
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import load
from oprig_workers.frontends.tflite.writing import pack
from tests.workers import tflite_models as models
from tests.workers.frontends.test_tflite import INT8, run, with_another_bias

FLOATS = models.float_classifier()
PIXELS, CLASSES = models.coloured(30)
X = PIXELS / np.float32(255)
DATA = {"samples": X, "classes": CLASSES}
U55 = {"target": "u55"}


def made_from(client, floats, calibration):
    """Gives the quantized file and the compiled one."""
    record = run(client, floats, quantize={"calibration": calibration}, **U55)
    return [client.artifact(record, f"{name}.tflite") for name in ("quantized", "program")]


@pytest.fixture(scope="module")
def files(client):
    return made_from(client, FLOATS, X)


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ({}, "int8"),
        ({"scheme": "16a8w"}, "int16"),
        ({"io": "float", "per_channel": False}, "float32"),
    ],
)
def test_a_float_model_is_quantized_and_judged(client, settings, dtype):
    quantize = settings | {"calibration": models.coloured(9, seed=1)[0]}
    result = run(client, FLOATS, quantize=quantize, **DATA, **U55).result
    assert (result.verdict, result.executed) == ("pass", "command_stream"), result.message
    assert (result.checks.numbers, result.checks.accuracy) == (True, True)
    assert (result.program.inputs[0].dtype, result.calibrated_on) == (dtype, "calibration")
    assert (result.samples.accuracy.float, result.samples.accuracy.device) == (1.0, 1.0)


def test_calibration_takes_the_whole_range_in_any_order(client):
    rising = np.concatenate([X[:3] / 100, X[3:4]])
    scales = [
        load(made_from(client, FLOATS, x)[0]).main.inputs[0].qparams for x in (rising, rising[::-1])
    ]
    assert scales[0] == scales[1]
    assert scales[0].highest == pytest.approx(rising.max(), abs=0.01)


def test_poor_calibration_fails(client):
    result = run(client, FLOATS, quantize={"calibration": X / 50}, **DATA, **U55).result
    assert (result.cause, result.checks.numbers) == ("quantization", True)


def with_int8_weights():
    model = models.Model()
    weights = model.constant(np.ones((2, 4)), "int8", 0.1)
    operands = [model.input([1, 4], "float32"), weights, None]
    y = model.op(
        "FULLY_CONNECTED", operands, model.tensor([1, 2], "float32"), "FullyConnectedOptions"
    )
    return model.serialize([y])


def test_without_data_or_with_only_its_weights_quantized_it_is_told_what_to_do(client):
    for model, said in ((FLOATS, "give typical inputs"), (with_int8_weights(), "only the weights")):
        result = run(client, model, **U55).result
        assert (result.cause, said in result.message) == ("delegation", True), result.message
        with pytest.raises(InvalidRequest, match=said):
            run(client, model, quantize="int8", **U55)


def test_a_compiled_file_is_held_to_the_one_from_before_vela(client):
    compiled = client.artifact(run(client, INT8, **U55), "program.tflite")
    right = run(client, compiled, reference=INT8).result
    assert (right.verdict, right.checks.numbers, right.compared) == ("pass", True, "reference")
    wrong = run(client, compiled, reference=with_another_bias(INT8, "conv2")).result
    assert (wrong.cause, "not made from this" in wrong.message) == ("mismatch", True)
    for other, said in (
        (compiled, "Vela has compiled"),
        (models.classifier("int16"), "its inputs are int8"),
        (models.in_floats(), "its inputs are int8"),
        (INT8[:900], "is damaged"),
    ):
        result = run(client, compiled, PIXELS[:1], reference=other).result
        assert (result.cause, said in result.message) == ("invalid_job", True), result.message


def test_a_float_original_gives_a_quantized_file_its_accuracy_and_quality(client, files):
    gate = {"expect": {"max_accuracy_drop": 0.01}}
    for program, numbers in zip(files, (True, None), strict=True):
        result = run(client, program, reference=FLOATS, **DATA, **gate, **U55).result
        assert (result.verdict, result.checks.accuracy) == ("pass", True), result.message
        assert (result.checks.numbers, result.samples.accuracy.float) == (numbers, 1.0)
        assert 0 < result.outputs[0].quantization.frobenius < 0.05
    for program in made_from(client, FLOATS, X / 50):
        assert run(client, program, X[:1], reference=FLOATS, **U55).result.cause == "quantization"


def test_noise_says_nothing_of_quality(client, files):
    result = run(client, files[0], reference=FLOATS, **U55).result
    assert (result.checks.accuracy, result.outputs[0].quantization) == (None, None)
    assert run(client, files[1], reference=FLOATS).result.cause == "invalid_job"


def test_outputs_are_paired_by_name(client):
    quantized, _ = made_from(client, models.float_classifier(outputs=("scores", "doubled")), X)
    swapped = models.float_classifier(outputs=("doubled", "scores"))
    assert run(client, quantized, X[:1], reference=swapped, **U55).result.verdict == "pass"


def test_a_part_that_a_concatenation_loses_is_found(client):
    model = models.Model()
    boxes, scores = (model.input([1, 8], "float32", name=name) for name in ("boxes", "scores"))
    joined = model.tensor([1, 16], "float32")
    model.op("CONCATENATION", [boxes, scores], joined, "ConcatenationOptions", axis=1)
    x = np.linspace(0.1, 1, 8, dtype=np.float32)[None]
    quantize = {"calibration": [(640 * x, x)]}
    result = run(client, model.serialize([joined]), quantize=quantize, **U55).result
    assert result.outputs[0].quantization.part == "`scores`"
    assert result.checks.accuracy is False


def test_the_table_of_layers_sees_past_a_pad_and_odd_names(client):
    model = models.Model()
    x = models.conv(model, model.input([1, 8, 8, 4], "int8", 0.03), 4, 1)
    margins = model.constant([[0, 0], [0, 1], [0, 1], [0, 0]])
    padded = model.op("PAD", [x, margins], model.tensor([1, 9, 9, 4], "int8", 0.03))
    y = model.tensor([1, 4, 4, 4], "int8", 0.03, name='a,"b"\nc')
    operands = [padded, *models._weights(model, [4, 3, 3, 4], x, 2)]
    strides = models.ONE_PIXEL | {"strideW": 2, "strideH": 2, "padding": 1}
    data = model.serialize([model.op("CONV_2D", operands, y, "Conv2DOptions", **strides)])
    layers = run(client, data, layers=True, **U55).result.layers
    assert [layer.passed for layer in layers] == [True, None, True]
    assert layers[2].cycles > 0


def test_litert_takes_a_bias_that_has_the_axis_of_its_weights():
    model = models.Model()
    x, scales = model.input([1, 4, 4, 2], "int8", 0.1), [0.01, 0.02]
    weights = model.constant(np.ones((1, 1, 1, 2)), "int8", scales, axis=3)
    bias = model.constant([5, 7], "int32", [0.001, 0.002], axis=3)
    y, options = model.tensor(x.shape, "int8", 0.001), models.ONE_PIXEL | {"depthMultiplier": 1}
    model.op("DEPTHWISE_CONV_2D", [x, weights, bias], y, "DepthwiseConv2DOptions", **options)
    (got,) = kernels.start(load(model.serialize([y])), litert=True)([np.ones(x.shape, np.int8)])
    assert got[0, 0, 0].tolist() == [6, 16]


def test_many_ops_on_the_cpu_take_little_memory(client):
    model = models.Model()
    x = model.input([1, 8], "float32")
    for _ in range(400):
        x = model.op("TANH", [x], model.tensor(x.shape, "float32"))
    result = run(client, model.serialize([x]), expect={"delegates": 0}, **U55).result
    assert (result.verdict, len(result.delegation.host_ops)) == ("pass", 400), result.message


def test_calls_that_double_at_each_level_are_refused_at_once(client):
    def level(number):
        model = models.Model()
        flag, calls = model.input([1], "bool"), dict.fromkeys(["then", "else"], number + 1)
        options = {f"{name}SubgraphIndex": index for name, index in calls.items()}
        if number == 50:
            return model.serialize([model.op("LOGICAL_NOT", [flag], model.tensor([1], "bool"))])
        y = model.op("IF", [flag, flag], model.tensor([1], "bool"), "IfOptions", **options)
        return model.serialize([y])

    result = run(client, models.joined(*map(level, range(51))), **U55).result
    assert (result.cause, "unroll" in result.message) == ("unsupported", True)


def test_ops_in_the_wrong_order_are_damage_which_no_xfail_covers(client):
    entry = load(INT8).entry
    entry.subgraphs[0].operators.reverse()
    result = run(client, pack(entry), xfail="it is known", **U55).result
    assert (result.verdict, result.findings[0].kind) == ("fail", "damaged")
    assert "before anything writes it" in result.message


def test_a_file_from_an_old_converter_is_quantized_as_a_new_one_is(client, files):
    entry = load(FLOATS).entry
    for code in entry.operatorCodes:
        code.builtinCode = 0
    assert made_from(client, pack(entry), X)[1] == files[1]


def test_a_poor_calibration_gets_advice_that_was_run(client):
    result = run(client, FLOATS, quantize={"calibration": X / 100}, **DATA, **U55).result
    (advice,) = result.advice
    assert (result.cause, advice.tried) == ("quantization", True)
    assert run(client, FLOATS, **advice.fields, **DATA, **U55).result.verdict == "pass"
