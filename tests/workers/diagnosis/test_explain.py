import json
from types import SimpleNamespace

import pytest

from oprig.diagnosis.catalogue import faults
from oprig.diagnosis.nodes import PlainNode, needed
from oprig.hunting.findings import HuntOutcome
from oprig.reports.explanation import explain
from oprig_workers.diagnosis.first_wrong import first_by_cutting
from tests.jobs import (
    COSH,
    LOST_WRITE,
    NEG_OF_RELU,
    RESHAPED_BY_QUANTIZING,
    WRONG_STATE,
    buried,
    normal,
    op,
    step,
    weight,
)
from tests.serving import oprig, outcome, run_all

# `cat` makes its inputs share a scale, in which nothing is left of `squashed`.
OUTLIER = {
    "graph": [
        step("squashed", "tanh", "$0"),
        step("joined", "cat", ["$squashed", "$1"]),
        step("kept", "slice", "$joined", 0, 0, 64),
        step("y", "sigmoid", "$kept"),
        step("z", "sub", "$y", 0.5),
    ],
    "inputs": [normal(64), {"shape": [64], "uniform": [-200, 200]}],
    "target": "tosa",
    "quantize": True,
}
# A last place of `product` moves the sine by more than its tolerance.
ILL_CONDITIONED = {
    "graph": [
        step("product", "mm", "$0", "$1"),
        step("large", "mul", "$product", 1e3),
        step("z", "sin", "$large"),
    ],
    "inputs": [normal(4, 200), normal(200, 4)],
    "target": "tosa",
    "tolerance": {"atol": 1e-3},
    "measure_noise": True,
}
# Vela folds the reshape into the reduction wrongly, unless the reduction's result is kept.
HIDDEN = {
    "graph": [step("r", "amin", "$0", [2], True), step("y", "reshape", "$r", [-1])],
    "inputs": [normal(1, 2, 4, 8)],
    "target": "ethos-u55",
}
KNOWN = {fault.name: fault.job.to_json() | {"xfail": None} for fault in faults()}
JOBS = {
    "copy": KNOWN["copy-broadcasts-then-sum"],
    "valid": KNOWN["wide-conv-with-two-readers"],
    "invalid": KNOWN["logical-ops-of-two-ranks"],
    "both": NEG_OF_RELU | {"tolerance": {"frobenius": 1e-6}},
    "buried": buried(5, 3),
    "vela": op("conv2d", normal(1, 1, 8, 8), weight(1, 1, 3, 3), None, 4, 1, target="u85"),
    "compile": op("max.dim", normal(2, 8), 1, quantize=True),
    "run": op("pow.Tensor_Tensor", {"data": [-2, 3]}, {"data": [2, 2]}),
    "outlier": OUTLIER,
    "reshaped": RESHAPED_BY_QUANTIZING,
    "ill-conditioned": ILL_CONDITIONED,
    "rewrite": op("rsub.Scalar", [1.0, 2.0], 10.0, 2, quantize=True),
    "state": WRONG_STATE,
    "lost write": LOST_WRITE,
    "too large": NEG_OF_RELU | {"board": {"target": "ethos-u55", "sram_bytes": 1}},
    "miscounted": NEG_OF_RELU | {"expect": {"delegates": 2}},
    "passes": COSH,
    "expected": COSH | {"expect": {"outputs": [{"shape": [10, 10], "fill": 5}]}},
}


@pytest.fixture(scope="module")
def results(client):
    asked = {"explain": True, "diagnose": False}
    records = run_all(client, {name: job | asked for name, job in JOBS.items()})
    return {name: record.result for name, record in records.items()}


@pytest.mark.parametrize(
    ("name", "cause", "culprit", "stage"),
    [
        ("buried", "mismatch", "y", "lowering"),
        ("copy", "mismatch", "c", "lowering"),
        ("valid", "compile", None, "after_lowering"),
        ("invalid", "compile", "logical_and", "lowering"),
        ("vela", "mismatch", "conv2d", "after_lowering"),
        ("compile", "compile", "max", "quantization"),
        ("run", "run", "pow", "lowering"),
        ("outlier", "quantization", "squashed", "quantization"),
        ("reshaped", "quantization", "pooled", "quantization"),
        ("rewrite", "mismatch", "rsub", "lowering"),
        ("state", "mismatch", "n", "lowering"),
        ("lost write", "mismatch", "w", "lowering"),
        ("too large", "budget", "step1", "lowering"),
        ("miscounted", "delegation", "step1", "lowering"),
        ("expected", "mismatch", None, None),
    ],
)
def test_the_step_and_the_stage(results, name, cause, culprit, stage):
    explanation = results[name].explanation
    assert (results[name].cause, explanation.step, explanation.stage) == (cause, culprit, stage)


def test_layers_are_ranked_by_the_error_that_they_add(results):
    errors = {layer.step: layer.error for layer in results["outlier"].explanation.layers}
    assert list(errors) == ["squashed", "y", "z", "joined", "kept"]
    assert errors["z"] > errors["joined"] == errors["kept"] == 0


def test_a_change_of_shape_is_named_and_no_tolerance_is_offered(results):
    result = results["reshaped"]
    assert result.message == "quantizing changes the shape of output 0, from [1, 1, 1, 1]"
    assert not any("would pass" in line for line in explain(result))
    assert HuntOutcome.of(result, [], delegating=True).kind == "wrong shape"


def test_noise_is_told_from_a_fault(results, client):
    noisy = results["ill-conditioned"]
    assert (noisy.cause, noisy.outputs[0].beyond_noise) == ("mismatch", 0)
    assert "Rounding that adds up could account for that" in noisy.explanation.summary
    again = client.run(ILL_CONDITIONED).result
    assert (again.cached, again.outputs) == (True, noisy.outputs)
    wrong = client.run(NEG_OF_RELU | {"measure_noise": True}).result
    assert wrong.outputs[0].beyond_noise == wrong.outputs[0].mismatches == 2


def test_vela_is_blamed_only_for_a_graph_that_is_valid(results):
    assert "The TOSA graph is valid" in results["valid"].explanation.summary
    assert "breaks the specification" in results["invalid"].explanation.summary


def test_a_poor_quantization_is_not_hidden_by_a_mismatch(results):
    result = results["both"]
    assert (result.cause, result.explanation.stage) == ("mismatch", "lowering")
    assert "Quantization fails too" in result.explanation.summary
    assert result.explanation.layers


def test_a_pass_has_no_explanation(results):
    assert (results["passes"].verdict, results["passes"].explanation) == ("pass", None)


def test_the_command_says_when_an_output_hides_the_fault(service):
    record = service.client.run(HIDDEN)
    assert outcome(record) == "fail/mismatch"
    done = oprig("explain", record.id, "--server", service.url, "--json")
    explanation = json.loads(done.stdout)
    assert (explanation["step"], explanation["hidden_by"]) == ("y", ["r"])
    assert "hides the fault" in " ".join(explanation["notes"])


@pytest.mark.parametrize("culprit", [0, 1, 77, 150, 199])
def test_a_long_graph_is_halved(culprit):
    steps = [PlainNode(f"s{n}", "tanh", [f"$s{n - 1}" if n else "$0"], {}) for n in range(200)]
    tried = []

    def wrong(step):
        tried.append(step)
        return steps.index(step) >= culprit

    def needed_for(node):
        return needed(steps, [node.reference])

    chain = SimpleNamespace(suspects=lambda: steps, needed_for=needed_for, is_wrong_up_to=wrong)
    assert first_by_cutting(chain) == steps[culprit]
    assert len(tried) <= 12
