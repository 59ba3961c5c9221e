"""Whole models at the default tolerance: rounding never fails one, and never hides a fault."""

import pytest
import torch
from torch import nn

from oprig import CheckFailed
from tests.jobs import COSH, normal, op, step
from tests.serving import outcome, run_all
from tools.sweeps.models.zoo import ZOO, Entry, Wired, build, conv, skip

ANY = {"delegates": "any"}


def deep(*buried):
    blocks = [skip(conv(16, 16), conv(16, 16, act=nn.Identity)) for _ in range(4)]
    return nn.Sequential(conv(3, 16), *blocks[:3], *buried, blocks[3])


class Negate(nn.Module):
    def forward(self, x):
        return -x


def checked(client, entry, **fields):
    model, samples = build(entry)
    return client.check(model, samples[0], **{"target": "u55"} | fields)


DEEP = Entry("residual", deep, (1, 3, 16, 16))


@pytest.fixture(scope="module")
def right(client):
    return checked(client, DEEP, layers=True)


def test_a_right_model_is_exact_once_the_reference_follows(right):
    (output,) = right.outputs
    assert (right.compared, output.max_error_steps, output.weak) == ("followed", 0, False)


def test_the_table_has_each_layer(right):
    names = [layer.name for layer in right.layers if layer.op == "conv2d"]
    assert names[:3] == ["0.0", "1.body.0.0", "1.body.1.0"]
    assert len(names) == 9
    assert all(layer.passed is not False and layer.snr_db > 15 for layer in right.layers)
    assert (
        0.8 < sum(layer.cycles or 0 for layer in right.layers) / right.performance.cycles.value <= 1
    )
    assert all(layer.cycles for layer in right.layers if layer.op == "conv2d")


def test_a_given_tolerance_is_against_the_followed_reference(client, right):
    result = checked(client, DEEP, tolerance={"qtol": 0})
    assert (result.compared, result.cached) == ("followed", True)
    assert checked(client, DEEP, tolerance={"qtol": 255}).outputs[0].weak


@pytest.mark.parametrize(
    "fields", [{"runner": "tosa-reference"}, {"target": "vgf", "quantize": True}]
)
def test_on_other_runners(client, fields):
    assert checked(client, DEEP, **fields).compared == "followed"


def test_a_buried_fault_is_named_by_its_module(client):
    def faulty():
        # ExecuTorch halves the negation of a ReLU.
        small = Wired(lambda m, x: x + 0.05 * m.minus(torch.relu(x)), minus=Negate())
        return deep(small)

    with pytest.raises(
        CheckFailed, match=r"the first wrong layer is `4\.minus` \(neg\)"
    ) as failure:
        checked(client, Entry("residual", faulty, DEEP.shape))
    result = failure.value.record.result
    assert [layer.name for layer in result.layers if layer.passed is False] == ["4.minus"]
    assert result.blame == "lowering"


def test_a_16_bit_model_with_tables(client):
    result = checked(client, ZOO["upscaler"], target="u85", quantize="16a8w", expect=ANY)
    assert (result.compared, result.layers) == ("followed", [])


def graph(*steps, inputs, target="u85", **more):
    return {"graph": list(steps), "inputs": inputs, "target": target, "expect": ANY, **more}


POOLED = step("p", "avg_pool2d", "$0", [2, 2])
WIDE = {"shape": [4000], "uniform": [-40, 40]}
# The table's first line runs from 0 to 11, and its first entry is the largest that 16 bits hold.
STEEP = [1.0, 100.0, 400.0, 900.0, 1600.0, 2809.0]
IN_16_BITS = {"target": "u85", "quantize": "16a8w"}
ROOT = step("r", "rsqrt", "$0")
CASES = {
    "a table that is far from its curve": (
        op("rsqrt", {"data": STEEP}, **IN_16_BITS),
        "fail/quantization",
    ),
    "the same table over a narrow range": (
        op("rsqrt", {"data": [1.0, 2, 3, 4]}, **IN_16_BITS),
        "pass",
    ),
    "a coarse table before a comparison": (
        graph(ROOT, step("y", "gt", "$r", 2.0), inputs=[STEEP], **IN_16_BITS),
        "fail/quantization",
    ),
    "a coarse table in one sample of a data set": (
        op(
            "rsqrt",
            {"data": STEEP},
            samples={"inputs": [{"data": [[900.0] * 6, STEEP]}]},
            **IN_16_BITS,
        ),
        "fail/quantization",
    ),
    "a table that is fused away, and a little coarse": (
        op("layer_norm", {"data": [[0.0, 106], [0, 9], [3, 13], [50, 20]]}, [2], **IN_16_BITS),
        "pass",
    ),
    "an infinite output": (
        graph(step("y", "log_softmax", "$0", 0), inputs=[[0.0, 200.0, 100.0]], **IN_16_BITS),
        "fail/mismatch",
    ),
    "a comparison": (
        graph(POOLED, step("y", "gt", "$p", 0.1), inputs=[normal(1, 8, 32, 32)]),
        "pass",
    ),
    "a comparison with a bool": (
        graph(step("y", "ge.Scalar", "$0", True), inputs=[[0.2, 3.0]]),
        "pass",
    ),
    "a comparison that is seldom true": (
        graph(POOLED, step("y", "gt", "$p", 1.2), inputs=[normal(1, 8, 32, 32)]),
        "pass",
    ),
    "a comparison of a wrong value": (
        graph(
            step("r", "relu", "$0"),
            step("n", "neg", "$r"),
            step("y", "gt", "$n", -0.6),
            inputs=[normal(8, 32)],
        ),
        "fail/mismatch",
    ),
    "ties": (graph(POOLED, step("y", "argmax", "$p", 1), inputs=[normal(1, 64, 16, 16)]), "pass"),
    "a tie between far classes": (
        graph(
            step("a", "tanh", "$0"), step("y", "argmax", "$a"), inputs=[[0.5, -1, -1, -1, 0.501]]
        ),
        "pass",
    ),
    "a wrong class that is near": (
        graph(
            step("a", "abs", "$0"),
            step("y", "argmax", "$a"),
            inputs=[[0.0] * 100 + [2.0, 9.0]],
            quantize={"calibration": [[{"shape": [102], "uniform": [-1, 1]}]]},
        ),
        "fail/quantization",
    ),
    "a floor": (
        graph(
            POOLED,
            step("y", "floor", "$p"),
            inputs=[normal(1, 8, 16, 16)],
            tolerance={"frobenius": None},
        ),
        "pass",
    ),
    "an interpolated table": (op("hardswish", WIDE, target="u85", quantize="16a8w"), "pass"),
    "a table against a given tolerance": (
        op("hardswish", WIDE, target="u85", quantize="16a8w", tolerance={"atol": 1e-3}),
        "pass",
    ),
    "a clamp that is fused away": (
        graph(
            step("a", "mul", "$0", "$0"),
            step("y", "sub", "$a", "$1"),
            inputs=[{"data": [0.1, 0.5, 0.9, 1.2]}, {"data": [1, 1, 1, 1]}],
            quantize={"calibration": [[[0.0, 0.5, 1.0, 1.0], [-1, 1, 1, -1]]]},
            tolerance={"frobenius": None, "cosine": None},
        ),
        "pass",
    ),
}


@pytest.fixture(scope="module")
def records(client):
    return run_all(client, {name: job for name, (job, _) in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_verdict(records, name):
    assert outcome(records[name]) == CASES[name][1], records[name].result.message


def test_a_coarse_table_is_named_and_gets_no_advice_that_was_tried_without_it(client):
    job = graph(step("m", "mul", "$0", 1.5), step("r", "rsqrt", "$m"), inputs=[STEEP], **IN_16_BITS)
    result = client.run(job | {"explain": True}).result
    assert (result.explanation.stage, result.explanation.step) == ("quantization", "r")
    assert any("that of `r` (rsqrt) is the furthest" in note for note in result.notes)
    assert not any("Try" in note for note in result.notes)


@pytest.mark.parametrize(
    ("change", "compared"),
    [
        ({}, "reference"),
        ({"runner": "none"}, "nothing"),
        ({"expect": {"outputs": [{"shape": [10, 10], "fill": 1}]}}, "expected"),
    ],
)
def test_a_result_says_what_it_was_compared_with(client, change, compared):
    assert client.run(COSH | change).result.compared == compared
