"""A job's latency, its budgets, and why it is slow."""

import numpy as np
import pytest

from oprig.capture import capture
from oprig.errors import InvalidRequest
from oprig.job.schema import Job
from oprig.protocol.records import RunRecord
from oprig.reports.markdown import markdown_summary
from tests.jobs import normal, step
from tests.serving import outcome, run_all
from tests.workers import tflite_models as models
from tools.conformance.tflite.building import Model

WE2 = {"board": "himax-we2"}
U55 = {"target": "ethos-u55"}
ANY_FIRMWARE = {"like": "himax-we2", "firmware": {"kernels": None}}


def convolutions(*channels, side=24, **options):
    model = Model()
    x = model.input([1, side, side, channels[0]], "int8", 0.05)
    for seed, count in enumerate(channels[1:]):
        x = models.conv(model, x, count, seed, **options)
    return model.serialize([x])


def wide_dense():
    model = Model()
    return model.serialize([models.dense(model, model.input([1, 256], "int8", 0.05), 256)])


NETWORK = convolutions(8, 32, 64, 16)


@pytest.fixture(scope="module")
def estimated(client):
    def run(data, **fields):
        job, blobs = capture(data, None, runner="none", **fields)
        for blob in blobs.values():
            client.upload(blob)
        return client.run(job.to_json())

    return run


@pytest.mark.parametrize("target", ["u55-32", "u55-256", "u65-512", "u85-128", "u85-1024"])
def test_the_estimate_needs_no_run_and_is_near_velas(estimated, target):
    result = estimated(NETWORK, target=target).result
    figures = result.performance
    assert result.executed == "nothing"
    assert figures.cycles.value == pytest.approx(figures.vela_cycles.value, rel=0.2)
    assert figures.latency_ms == pytest.approx(figures.npu_ms + figures.cpu_ms)
    assert result.speed.low_ms < figures.latency_ms < result.speed.high_ms
    first = result.speed.layers[0]
    assert (first.name, first.op) == ("conv1", "convolution 3x3, 32 to 64 channels")


def test_a_compiled_file_takes_as_long_as_its_model(client, estimated):
    own = estimated(NETWORK, **WE2)
    given = estimated(client.artifact(own, "program.tflite"), **WE2).result
    assert given.performance.vela_cycles is None
    assert given.performance.latency_ms == pytest.approx(own.result.performance.latency_ms, 0.01)
    assert [one.op for one in given.speed.layers] == [one.op for one in own.result.speed.layers]


def test_a_compiled_file_in_external_flash_has_the_speed_of_that(client, estimated):
    board = {"like": "alif-e7", "flash_bytes": 2**18}
    compiled = client.artifact(estimated(wide_dense(), board="alif-e7"), "program.tflite")
    inside, outside = (estimated(compiled, board=one).result for one in ("alif-e7", board))
    assert outside.speed.system_config.endswith("OSPI")
    assert outside.performance.npu_ms > 2 * inside.performance.npu_ms


def test_a_board_has_its_clocks(estimated):
    slower = {"like": "nuvoton-m55m1", "npu_mhz": 110, "cpu_mhz": 55}
    own, slow = (estimated(NETWORK, board=b).result.performance for b in ("nuvoton-m55m1", slower))
    assert own.npu_ms == pytest.approx(own.cycles.value / 220e3)
    assert (slow.npu_ms, slow.cpu_ms) == pytest.approx((2 * own.npu_ms, 4 * own.cpu_ms), 0.001)


def test_the_budget_is_held_against_the_whole_latency(client, estimated):
    floats = models.classifier(floats=True, side=32)
    latency = estimated(floats, **U55).result.performance.latency_ms
    within, over = (
        estimated(floats, **U55, expect={"max_latency_ms": latency * share}) for share in (1, 0.99)
    )
    assert (outcome(within), within.result.checks.speed) == ("pass", True)
    assert (outcome(over), over.result.checks.speed) == ("fail/budget", False)
    summary = markdown_summary(RunRecord.model_construct(id="r", name="", jobs=[over]))
    assert "is over max_latency_ms" in summary
    assert "Convert the model with int8 inputs and outputs" in summary


def test_work_on_the_cpu_is_not_free(client):
    weights = [normal(16, 3, 1, 1), normal(16, 16, 5, 5)]
    job = {
        "graph": [step("a", "conv2d", "$0", "$1"), step("b", "conv2d", "$a", "$2")],
        "inputs": [normal(1, 3, 16, 16), *(one | {"constant": True} for one in weights)],
        "board": ANY_FIRMWARE,
        "runner": "none",
        "expect": {"max_cycles": 500_000, "max_latency_ms": 5},
    }
    in_floats = {"quantize": {"layers": {"b": False}}}
    fast, slow = run_all(client, {"fast": job, "slow": job | in_floats}).values()
    assert (outcome(fast), fast.result.checks.speed) == ("pass", True)
    assert "b" in [layer.name for layer in fast.result.speed.layers]
    assert slow.result.performance.cycles.value < 500_000
    assert [finding.kind for finding in slow.result.findings] == ["latency", "cycles"]
    assert "aten::convolution.out on the CPU. Quantize its layer" in slow.result.speed.advice[0]


def test_a_loop_meets_no_budget(estimated):
    record = estimated(
        models.looping(), target="u85", expect={"delegates": "any", "max_latency_ms": 99}
    )
    assert (outcome(record), record.result.checks.speed) == ("error/unsupported", None)
    assert "a loop counts once" in record.result.message


def test_there_is_no_latency_off_an_npu(estimated, client):
    job = {"op": "neg", "inputs": [[1.0]], "target": "tosa", "expect": {"max_latency_ms": 99}}
    assert outcome(client.run(job)) == "error/unsupported"


def transposing():
    model = Model()
    x = model.input([1, 3, 32, 32], "int8", 0.05)
    turned = model.tensor([1, 32, 32, 3], "int8", 0.05)
    model.op("TRANSPOSE", [x, model.constant([0, 2, 3, 1])], turned)
    return model.serialize([models.conv(model, turned, 8, strideW=2, strideH=2)])


CAUSES = {
    "padding": (convolutions(16, 17, 17), U55, "17 output channels, which the NPU pads to 24"),
    "dilation": (
        convolutions(16, 16, dilationWFactor=3, dilationHFactor=3),
        U55,
        "a dilation of 3, so its 3x3 weights grow to 7x7",
    ),
    "flash": (wide_dense(), WE2, "waiting for flash, at 50 MB/s. Keep the weights in SRAM"),
    "layout": (transposing(), U55, "changes of layout"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_cause_is_named_even_for_a_compiled_file(client, estimated, cause):
    data, fields, words = CAUSES[cause]
    own = estimated(data, **fields)
    given = estimated(client.artifact(own, "program.tflite"), **fields)
    assert words in own.result.speed.advice[0]
    assert words in given.result.speed.advice[0]


def test_a_model_that_wastes_nothing_gets_no_advice(estimated):
    model = convolutions(16, 16, 16, dilationWFactor=2, dilationHFactor=2)
    speed = estimated(model, **U55, options={"memory_mode": "Sram_Only"}).result.speed
    assert (speed.advice, speed.layers[0].bound) == ([], "compute")


@pytest.mark.parametrize("budget", [0, -1, np.inf, "fast"])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(InvalidRequest, match="max_latency_ms"):
        Job.parse({"op": "neg", "inputs": [[1.0]], "expect": {"max_latency_ms": budget}})
