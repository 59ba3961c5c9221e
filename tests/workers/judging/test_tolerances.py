"""A tolerance changes only the number that it names, so a stricter one never passes more."""

from collections import Counter

import numpy as np
import pytest

from oprig import Job
from oprig.protocol.result import Layer
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.judge import Judge
from oprig_workers.judging.layers import LayerCheck
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.judging.reference import QuantizedOutput, Reference, Sample, SampleReferences
from tests.jobs import COSH, NEG_OF_RELU, normal, op, step, weight
from tests.serving import outcome, run_all

GRID = QuantParams(0.05, 0, -128, 127)
# From the strictest to the loosest.
LADDERS = {
    "atol": [0, 1e-3, 0.03, 0.06, 0.2, 5],
    "rtol": [0, 1e-3, 0.02, 0.5],
    "qtol": [0, 0.5, 1, 1.5, 2, 4, 300],
    "frobenius": [0.01, 0.1, 0.15, 0.3, 2, None],
    "cosine": [0.9999, 0.95, 0.9, 0.5, None],
}
# No default is stricter than these.
AT_MOST_THE_DEFAULT = {"atol": 0, "rtol": 0, "qtol": 0, "frobenius": 0.15, "cosine": 0.9}


def draw_samples(rng, count):
    """Each link is right, slightly wrong or far off, and each front end's reference is drawn."""
    front_end = rng.choice(["module", "module", "pte", "tflite", "float"])
    size, offset, noise = rng.choice([2, 3, 12]), rng.choice([0, 0, 4]), rng.choice([0, 0.05, 0.3])
    bias, scatter, vela = rng.choice([0, 0, 0, 1, 3]), rng.choice([0, 0, 1, 3]), rng.random() < 0.1
    for _ in range(count):
        original = rng.normal(offset, 0.5, (1, size)).astype(np.float32)
        codes = np.rint((original + rng.normal(0, noise, original.shape)) / GRID.scale)
        errors = bias + rng.integers(-scatter, scatter + 1, codes.shape)
        want, got = ((steps * GRID.scale).astype(np.float32) for steps in (codes, codes + errors))
        layers, lowered = [], None
        if front_end == "module":
            row = Layer(name="y", step="y", op="add")
            misses = int((abs(errors) > 1).sum())
            layers = [
                LayerCheck("y", row, int(abs(errors).max()), Bias.of(errors, codes, GRID), misses)
            ]
            quantized, last = (
                QuantizedOutput(original, want, abs(original), GRID.scale),
                frozenset("y"),
            )
            reference = Reference(
                original, quantized, layerwise=[want], last_layers=last, qparams=GRID
            )
            lowered = [got + np.float32(vela * GRID.scale)]
        elif front_end == "float":
            reference, got = Reference(original), (original + errors * 4e-4).astype(np.float32)
        else:
            reference = Reference(expected=want, qparams=GRID, exact=front_end == "tflite")
        yield Sample([], [got], SampleReferences([reference], layers), lowered=lowered)


def kinds(samples, fields, tolerance):
    job = Job.parse(fields | {"tolerance": tolerance})
    classes = np.array([np.argmax(one.answers.references[0].original) for one in samples])
    judge = Judge(job, Quality(job, classes if job.samples else None))
    judge.add(samples)
    return {finding.kind for finding in judge.found(finished=True).findings}


def test_tightening_any_tolerance_never_turns_a_failure_into_a_pass():
    seen = Counter()
    for seed in range(120):
        rng = np.random.default_rng(seed)
        samples = list(draw_samples(rng, count := int(rng.choice([1, 6]))))
        fields = op("abs", normal(1, 3), target="u55")
        if count > 1:
            fields["samples"] = {"inputs": [normal(count, 1, 3)], "classes": {"data": [0] * count}}
            fields["expect"] = {"min_accuracy": 0} if rng.random() < 0.5 else {}
        others = {key: rng.choice(rungs) for key, rungs in LADDERS.items() if rng.random() < 0.5}
        for key, rungs in LADDERS.items():
            fails = [bool(kinds(samples, fields, others | {key: rung})) for rung in rungs]
            assert fails == sorted(fails, reverse=True), (seed, key)
            unset = kinds(samples, fields, {k: v for k, v in others.items() if k != key})
            assert not unset or fails[rungs.index(AT_MOST_THE_DEFAULT[key])], (seed, key)
            seen.update([*unset, *([key] if len(set(fails)) > 1 else [])])
    # Every key decided some verdicts, and every link failed some.
    assert set(seen) >= {*LADDERS, "last_layer", "bias", "back_end", "accuracy"}


# ExecuTorch halves the negation, which moves the output by a step at most.
BURIED = {
    "graph": [
        step("r", "relu", "$0"),
        step("n", "neg", "$r"),
        step("m", "mul", "$n", 0.002),
        step("y", "add", "$m", "$1"),
    ],
    "inputs": [normal(64), normal(64)],
    "target": "u55",
}
DEEP = {
    "graph": [step(f"c{n}", "linear", f"$c{n - 1}" if n else "$0", f"${n + 1}") for n in range(8)],
    "inputs": [normal(32, 25), *[weight(25, 25)] * 8],
    "target": "u55",
}
GIVEN = [{}, {"atol": 0}, {"rtol": 0}, {"qtol": 1}, {"atol": 0, "rtol": 0, "qtol": 1}]
JOBS = {"buried": BURIED, "last": NEG_OF_RELU, "deep": DEEP, "one op": COSH}
WIDE = {"qtol": 255}


@pytest.fixture(scope="module")
def records(client):
    jobs = {
        f"{name} {given}": job | {"tolerance": given, "diagnose": False}
        for given in [*GIVEN, WIDE]
        for name, job in JOBS.items()
    }
    return run_all(client, jobs)


@pytest.mark.parametrize("given", GIVEN, ids=str)
def test_giving_a_key_changes_no_other_rule(records, given):
    verdicts = [outcome(records[f"{name} {given}"]) for name in JOBS]
    assert verdicts == ["fail/mismatch", "fail/mismatch", "pass", "pass"]
    assert records[f"deep {given}"].result.compared == "followed"


def test_a_wrong_layer_fails_though_the_output_is_near(records):
    result = records["buried {}"].result
    assert [(one.cause, one.kind) for one in result.findings] == [("mismatch", "layer")]
    assert "the first wrong layer is `n` (neg)" in result.message
    assert result.checks.numbers is False


def test_a_wide_tolerance_excuses_only_an_outputs_own_layer(records):
    assert outcome(records[f"last {WIDE}"]) == "pass"
    assert records[f"last {WIDE}"].result.outputs[0].weak
    assert outcome(records[f"buried {WIDE}"]) == "fail/mismatch"
