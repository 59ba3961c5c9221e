"""Wrong results that are easily passed, each beside a right one that a blunt rule would fail."""

import math

import pytest

from oprig import InvalidRequest, Job
from oprig.reports.explanation import explain
from tests.jobs import COSH, FILL, NEG_OF_RELU, normal, op, step, weight
from tests.serving import outcome, run_all

ANY = {"expect": {"delegates": "any"}}


def uniform(low, high, *shape, **more):
    return {"shape": list(shape), "uniform": [low, high], **more}


def graph(*steps, inputs, target="u85", **more):
    return {"graph": list(steps), "inputs": inputs, "target": target, **more}


def expecting(job, **tensor):
    return job | {"expect": {"outputs": [tensor]}}


def cancelling(total, **more):
    return graph(
        step("s", "softmax", "$0", -1),
        step("m", "mul", "$s", total),
        step("t", "sum", "$m", [-1]),
        step("d", "sub", "$t", total),
        inputs=[{"shape": [6, 33], "normal": [0, 2]}],
        **{"target": "tosa"} | more,
    )


def writing(*steps, held=True, **more):
    """The result is right whatever the steps write to `$1`."""
    inputs = [normal(16), normal(16, constant=held)]
    return graph(step("y", "add", "$0", "$1"), *steps, inputs=inputs, outputs=["$y"], **ANY | more)


def detections(size, *after):
    joined = [step("scores", "sigmoid", "$1"), step("y", "cat", ["$0", "$scores"], 1)]
    return graph(*joined, *after, inputs=[uniform(0, size, 1, 4, 50), normal(1, 3, 50)])


def masked(value, *after, **more):
    inputs = [normal(4, 16), {"shape": [4, 16], "bernoulli": 0.3}]
    return graph(step("m", "masked_fill", "$0", "$1", value), *after, inputs=inputs, **more)


def log_softmax(spread, *shape):
    return op("log_softmax", {"shape": list(shape), "normal": [0, spread]}, -1, target="u85")


def index_put(*indices):
    where = [{"data": list(indices), "dtype": "int32"}]
    return op("index_put", normal(8, 4), where, normal(len(indices), 4), True, target="u85")


HALVED = step("r", "relu", "$0"), step("n", "neg", "$r")
THIRD = op("div", normal(8, 32, dtype="bf16"), 3, target="TOSA-1.0+FP+bf16")
STRIDED = graph(
    step("c", "conv2d", "$0", "$1", None, [5, 5], [2, 2]),
    step("y", "sigmoid", "$c"),
    inputs=[normal(1, 3, 32, 32), weight(8, 3, 5, 5)],
    target="u55",
)
TWO_STATES = graph(
    step("a", "add", "$1", "$0"),
    step("b", "sub", "$2", "$0"),
    step("second", "copy_", "$2", "$a"),
    step("first", "copy_", "$1", "$b"),
    # Its decomposition makes the quantizer rename every buffer.
    step("y", "softmax", "$a", 0),
    inputs=[normal(16), *[{"shape": [16], "fill": 0, "constant": True}] * 2],
)
SCORES = graph(step("y", "sigmoid", "$0"), inputs=[uniform(-12, -8, 64)])

CASES = {
    # The default tolerance.
    "small and halved": (
        graph(*HALVED, step("y", "mul", "$n", 0.0006), inputs=[uniform(-1, 2, 4, 9)]),
        "fail/mismatch",
    ),
    "small and right": (op("abs", {"shape": [64], "normal": [0, 0.0005]}, target="u55"), "pass"),
    "small floats": (
        expecting(op("mul", uniform(1e-4, 5e-4, 9), 0.5), shape=[9], fill=9e-4),
        "fail/mismatch",
    ),
    "floats scaled down": (
        expecting(op("mul", [1.0, 2.0], 1e-9), data=[3e-9, 6e-9]),
        "fail/mismatch",
    ),
    "small floats beside a large one": (
        expecting(op("neg", [1e-5, 2e-5, 3e-5, 50.0]), data=[-4e-5, -2e-5, -3e-5, -50]),
        "fail/mismatch",
    ),
    "the job's own atol": (
        expecting(op("neg", [1e-5], tolerance={"atol": 1e-3}), data=[5e-4]),
        "pass",
    ),
    "a sum cancels": (cancelling(1.0), "pass"),
    "a large sum cancels": (cancelling(1e6), "pass"),
    "a quantized sum cancels": (cancelling(1.0, target="u85"), "pass"),
    "a sum that cancels is no excuse": (
        expecting(cancelling(1.0), shape=[6], fill=2e-4),
        "fail/mismatch",
    ),
    "a curve cancels within": (op("gelu", uniform(-6, -4, 64)), "pass"),
    "a 16-bit table": (
        op("sigmoid", {"shape": [200], "normal": [0, 3]}, target="u85", quantize="16a8w"),
        "pass",
    ),
    "a polynomial for a curve": (op("asin", uniform(-0.9, 0.9, 64)), "pass"),
    "one last place": (THIRD, "pass"),
    "two last places": (
        expecting(
            THIRD | {"inputs": [{"data": [3], "dtype": "bf16"}, 3]}, data=[1 + 2**-6], dtype="bf16"
        ),
        "fail/mismatch",
    ),
    "a wrong infinity": (expecting(op("log", [0.0, 2.0]), data=[-5, math.log(2)]), "fail/mismatch"),
    # Arm's passes before quantizing.
    "alpha is lost": (
        op("rsub.Scalar", uniform(-1, 1, 32), 10.0, 2, target="u55"),
        "fail/mismatch",
    ),
    "no alpha": (op("rsub.Scalar", uniform(-1, 1, 32), 10.0, target="u55"), "pass"),
    "a threshold is cut": (
        op("ge.Scalar", {"arange": [0, 9, 1], "dtype": "int32"}, 2.5, target="tosa", quantize=True),
        "fail/mismatch",
    ),
    "another axis": (
        op("cosine_similarity", *[uniform(1, 2, 4, 4, 4)] * 2, -1, target="u55"),
        "fail/mismatch",
    ),
    "accumulating is lost": (index_put(1, 1, 3), "fail/mismatch"),
    "nothing to accumulate": (index_put(1, 3), "pass"),
    "an infinity is replaced": (masked("-inf"), "pass"),
    "a limit is replaced": (masked(-3.4028234663852886e38, step("y", "mul", "$m", 0.5)), "pass"),
    "a replacement clips": (
        op("clamp", uniform(-10, 300, 64), 0, "inf", target="u85"),
        "fail/mismatch",
    ),
    "int64 is narrowed": (op("to.dtype", normal(4), "int64", target="u85", **ANY), "pass"),
    # What an xfail covers.
    "a mismatch under a delegation": (
        NEG_OF_RELU | {"expect": {"delegates": 2}, "xfail": {"cause": "delegation"}},
        "fail/mismatch",
    ),
    "a mismatch under a budget": (
        NEG_OF_RELU | {"expect": {"max_cycles": 1}, "xfail": {"cause": "budget"}},
        "fail/mismatch",
    ),
    "a budget alone": (
        COSH | {"expect": {"max_cycles": 1}, "xfail": {"cause": "budget"}},
        "xfail/budget",
    ),
    # What a model writes.
    "a buffer is wrong": (writing(*HALVED, step("w", "copy_", "$1", "$n")), "fail/mismatch"),
    "a buffer is right": (writing(step("w", "copy_", "$1", "$y")), "pass"),
    "a buffer on the host": (writing(step("w", "mul_", "$1", "$0"), target="portable"), "pass"),
    "an input is wrong": (
        writing(step("r", "round", "$0"), step("w", "copy_", "$1", "$r"), held=False, target="tosa")
        | {"inputs": [{"data": [0.5, 2.5]}, normal(2)]},
        "fail/mismatch",
    ),
    "an input is right": (
        writing(step("w", "add_", "$1", "$0"), held=False, target="tosa"),
        "pass",
    ),
    "a write is dropped": (writing(step("w", "add_", "$1", "$0")), "fail/mismatch"),
    "a write through a view is lost": (
        writing(step("v", "slice", "$1", 0, 0, 1), step("w", "fill_", "$v", 0.25)),
        "fail/mismatch",
    ),
    "a write to an input is lost": (
        writing(step("w", "copy_", "$1", "$y"), held=False),
        "fail/mismatch",
    ),
    "it is returned instead": (op("add_", normal(8), normal(8), target="u55"), "pass"),
    "renamed buffers": (TWO_STATES, "pass"),
    "a buffer beside expected outputs": (
        writing(*HALVED, step("w", "copy_", "$1", "$n"))
        | {
            "inputs": [{"data": [1.0, 2.0]}, {"data": [1.0, 2.0], "constant": True}],
            "expect": {"delegates": "any", "outputs": [{"data": [2.0, 4.0]}]},
        },
        "fail/mismatch",
    ),
    # Quantization.
    "scores beside boxes": (detections(320), "fail/quantization"),
    "and transposed": (detections(320, step("t", "transpose", "$y", 1, 2)), "fail/quantization"),
    "scores beside shares": (detections(1), "pass"),
    "a collapsed tail": (log_softmax(2, 6, 33), "fail/quantization"),
    "no tail": (log_softmax(1, 6, 33), "pass"),
    "the default bound, written out": (
        log_softmax(2, 6, 33) | {"tolerance": {"frobenius": 0.15}},
        "fail/quantization",
    ),
    "the job's own bound": (log_softmax(2, 6, 33) | {"tolerance": {"frobenius": 0.21}}, "pass"),
    "all of it under a step": (op("mul", normal(64), 1e-7, target="u85"), "fail/quantization"),
    "nothing is detected": (
        SCORES | {"quantize": {"calibration": [[uniform(-12, 6, 64)]]}},
        "pass",
    ),
    "calibrated on another scale": (
        op("abs", normal(64), quantize={"calibration": [[uniform(-2000, 2000, 64)]]}),
        "fail/quantization",
    ),
    # Ops on the CPU.
    "a convolution falls back": (STRIDED, "fail/delegation"),
    "though one delegate is right": (STRIDED | {"expect": {"delegates": 1}}, "fail/delegation"),
    "another op is accepted": (STRIDED | {"expect": {"host_ops": {"mul": 0}}}, "fail/delegation"),
    "it is listed": (STRIDED | {"expect": {"host_ops": {"convolution": 1}}}, "pass"),
    "all is accepted": (STRIDED | ANY, "pass"),
}


@pytest.fixture(scope="module")
def records(client):
    return run_all(client, {name: job | {"diagnose": False} for name, (job, _) in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_verdict(records, name):
    assert outcome(records[name]) == CASES[name][1], records[name].result.message


def test_a_repeat_from_the_cache_is_judged_alike(client, records):
    again = run_all(client, {name: job | {"diagnose": False} for name, (job, _) in CASES.items()})
    for name, record in again.items():
        assert record.result.cached
        assert (record.result.message, record.result.outputs) == (
            records[name].result.message,
            records[name].result.outputs,
        )


@pytest.mark.parametrize("name", ["alpha is lost", "a threshold is cut", "a write is dropped"])
def test_a_wrong_rewrite_is_blamed_on_the_lowering(records, name):
    result = records[name].result
    assert (result.blame, result.outputs[-1].rewritten) == ("lowering", True)


def test_what_is_written_follows_what_is_returned(records):
    outputs = records["renamed buffers"].result.outputs
    assert [(o.writes, o.passed) for o in outputs] == [(None, True), ("$2", True), ("$1", True)]
    assert "written to $1" in records["a buffer is wrong"].result.message
    assert "leaves that input as it was" in " ".join(records["it is returned instead"].result.notes)


def test_the_part_that_collapsed_is_named(records):
    assert "the part that comes from $scores" in records["and transposed"].result.message


def test_a_wrong_infinity_is_an_infinite_error(records):
    result = records["a wrong infinity"].result
    assert result.outputs[0].max_abs_error == math.inf
    assert "max error inf" in "\n".join(explain(result))


def test_a_program_from_elsewhere_only_lists_its_ops_on_the_cpu(client, records):
    blob = records["all is accepted"].result.artifacts["program.pte"]
    job = {"program": {"blob": blob}, "inputs": STRIDED["inputs"][:1], "target": "u55"}
    result = client.run(job).result
    assert (result.verdict, result.delegation.host_ops[0].op) == ("pass", "convolution.out")


@pytest.mark.parametrize(("value", "wanted"), [(0, "pass"), (2e-4, "fail/mismatch")])
def test_a_program_from_elsewhere_may_cancel_too(client, records, value, wanted):
    blob = records["a sum cancels"].result.artifacts["program.pte"]
    job = {"program": {"blob": blob}, "inputs": cancelling(1)["inputs"], "target": "tosa"}
    assert outcome(client.run(expecting(job, shape=[6], fill=value))) == wanted


@pytest.mark.parametrize(
    ("expected", "wanted", "writes"),
    [
        ([[4, 6]], "pass", [None, "$1"]),
        ([[4, 7]], "fail/mismatch", [None, "$1"]),
        ([[4, 6], [4, 6]], "pass", ["$1", None]),
        ([[3, 4], [4, 6]], "fail/mismatch", ["$1", None]),
    ],
)
def test_a_program_that_writes_its_input(client, expected, wanted, writes):
    inputs = [{"data": [1, 2]}, {"data": [3, 4]}]
    source = CASES["an input is right"][0] | {"inputs": inputs}
    blob = client.run(source).result.artifacts["program.pte"]
    outputs = [{"data": data} for data in expected]
    job = {"program": {"blob": blob}, "inputs": inputs, "target": "tosa"}
    record = client.run(job | {"expect": {"delegates": "any", "outputs": outputs}})
    assert (outcome(record), [o.writes for o in record.result.outputs]) == (wanted, writes)


@pytest.mark.parametrize(
    "job",
    [
        expecting(COSH, shape=[10, 10], fill=1) | {"runner": "none"},
        COSH | {"runner": "none", "cross_check": True},
        FILL | {"cross_check": True},
        FILL | {"expect": {"refusal": True, "outputs": [{"data": [3, 3]}]}},
    ],
)
def test_a_check_that_cannot_happen_is_refused(job):
    with pytest.raises(InvalidRequest, match=r"expect\.outputs|cross_check"):
        Job.parse(job)
