import json
import math
import random
import subprocess
import sys

import pytest

from oprig import InvalidRequest, Job
from oprig.job.limits import Limits
from tests.jobs import COSH, NEG_OF_RELU, normal, op, step, weight


def refusal(fields):
    with pytest.raises(InvalidRequest) as raised:
        Limits().parse_job(fields)
    return str(raised.value)


def test_importing_the_client_loads_no_torch():
    script = "import sys; from oprig import *; import oprig.cli; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("job", "overload"),
    [
        (op("cosh", normal(2)), "cosh.default"),
        (op("aten.cosh.default", normal(2)), "cosh.default"),
        (op("torch.ops.aten.cosh.default", normal(2)), "cosh.default"),
        (op("add", normal(2), normal(2)), "add.Tensor"),
        (op("add", normal(2), 1), "add.Tensor"),
        (op("masked_fill", normal(2), {"data": [True, False]}, "-inf"), "masked_fill.Scalar"),
        (op("split", normal(4), 2), "split.Tensor"),
        (op("split", normal(4), [1, 3]), "split.sizes"),
        (op("max", normal(2, 2), 1), "max.dim"),
        (op("amax.out", normal(2, 2), [1]), "amax.default"),
        (op("dropout", normal(2), 0.5, False), "dropout.default"),
    ],
)
def test_the_overload_follows_from_the_arguments(job, overload):
    assert str(Job.parse(job).plan.calls["op"].overload) == overload


@pytest.mark.parametrize(
    ("target", "quantize", "canonical", "scheme"),
    [
        ("tosa", None, "TOSA-1.0+FP", "float"),
        ("TOSA", True, "TOSA-1.0+INT", "int8"),
        ("tosa", "16a8w", "TOSA-1.0+INT+int16", "16a8w"),
        ("TOSA-0.80.0+BI", None, "TOSA-1.0+INT", "int8"),
        ("tosa-0.80.0+mi", None, "TOSA-1.0+FP", "float"),
        ("U55", None, "ethos-u55-128", "int8"),
        ("ethos-u55-256", False, "ethos-u55-256", "float"),
        ("corstone-320", None, "ethos-u85-128", "int8"),
        ("ethos-u65", {"scheme": "16a8w"}, "ethos-u65-256", "16a8w"),
    ],
)
def test_targets_have_one_canonical_name(target, quantize, canonical, scheme):
    job = Job.parse(COSH | {"target": target, "quantize": quantize})
    assert (job.canonical_target.name, job.scheme) == (canonical, scheme)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"op": "cohs"}, "op: unknown op 'cohs'; did you mean 'cos"),
        ({"op": "add.Tensr"}, "did you mean 'add.Tensor'"),
        ({"target": "ethos-55"}, "target: unknown target 'ethos-55'; did you mean 'ethos-u55'"),
        ({"target": "ethos-u55-512"}, "32, 64, 128, 256 MACs"),
        ({"quantise": True}, "did you mean 'quantize'"),
        ({"atol": 1}, "did you mean 'tolerance.atol'"),
        ({"runner": "nunpy"}, "did you mean 'numpy'"),
        ({"tolerance": {"atol": "nan"}}, "tolerance.atol"),
        ({"tolerance": {"atol": math.inf}}, "tolerance.atol"),
        ({"tolerance": {"rtol": -1}}, "tolerance.rtol"),
        ({"expect": {"host_ops": {"wher": 0}}}, "did you mean 'where'"),
        ({"options": {"memory_mode": "x --config=/etc/passwd"}}, "options.memory_mode"),
        ({"options": {"memory_mode": "Shared_SRAM"}}, "did you mean 'Shared_Sram'"),
        ({"options": {"vela_ini": "no sections"}}, "options.vela_ini"),
        ({"inputs": []}, "'self' is missing"),
        ({"inputs": [normal(2), normal(2)]}, "inputs[1]: one argument too many"),
        ({"inputs": [{"shape": [2]}]}, "inputs[0]: a tensor needs one of"),
        ({"inputs": [{"data": [[1], [2, 3]]}]}, "not all of one length"),
        ({"inputs": [{"data": [1, 2], "shape": [3]}]}, "shape is [3]"),
        ({"inputs": [{"data": [300], "dtype": "int8"}]}, "int8 cannot hold 300"),
        ({"inputs": [{"data": [1], "dtype": "flaot32"}]}, "did you mean 'float32'"),
        ({"inputs": [{"arange": [0, 1, 0]}]}, "a step that is not 0"),
        ({"inputs": [{"file": "/etc/passwd"}]}, "`file` is for suite files"),
        ({"inputs": [normal(10**5, 10**5)]}, "max_tensor_elements"),
        ({"inputs": [normal(0, 10**12)]}, "max_tensor_elements"),
        ({"timeout_s": 3601}, "max_timeout_s"),
        ({"graph": NEG_OF_RELU["graph"]}, "this has op and graph"),
        ({"target": "TOSA-1.0+FP"}, "has no quantizer"),
        ({"quantize": {"calibration": [[normal(3)]]}}, "but the input is float32[10, 10]"),
    ],
)
def test_a_mistake_is_named(change, said):
    assert said in refusal(COSH | change)


@pytest.mark.parametrize(
    ("job", "said"),
    [
        (op("from_file", "/etc/passwd"), "not allowed"),
        (op("_print", "hello"), "op"),
        (op("__class__"), "unknown op"),
        (op("rand_like", normal(2)), "random"),
        (op("dropout", normal(2), 0.5, True), "random"),
        (op("empty_like", normal(2)), "not allowed"),
        (op("to", normal(2), kwargs={"device": "cuda"}), "cpu"),
    ],
)
def test_ops_that_reach_beyond_their_arguments_are_refused(job, said):
    assert said in refusal(job)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([step("y", "neg", "$1")], "the job has 1 inputs"),
        ([step("y", "neg", "$y")], "unknown earlier node 'y'"),
        ([step("y", "neg", "$0"), step("y", "neg", "$0")], "named 'y' too"),
        ([step("m", "max.dim", "$0", 0), step("y", "neg", "$m")], "pick one"),
        ([step("m", "max.dim", "$0", 0), step("y", "neg", "$m[2]")], "no result 2"),
    ],
)
def test_a_graphs_references_are_checked(steps, said):
    assert said in refusal({"graph": steps, "inputs": [normal(2)], "target": "tosa"})


def test_numbers_survive_json():
    floats = {"data": [math.inf, "-Infinity", "NaN", 0.1]}
    integers = {"data": [2**63 - 1, -(2**63), 0, 1], "dtype": "int64"}
    written = json.dumps(Job.parse(op("add", floats, integers)).to_json(), allow_nan=False)
    assert json.loads(written)["inputs"] == [{"data": ["inf", "-inf", "nan", 0.1]}, integers]


def test_the_default_name_follows_the_op_and_its_inputs_alone():
    name = Job.parse(COSH).case_name
    assert name.startswith("cosh-10x10-")
    assert Job.parse(COSH | {"target": "tosa", "tolerance": {"atol": 1}}).case_name == name
    assert Job.parse(COSH | {"inputs": [normal(10, 10)]}).case_name != name


ODD_VALUES = [None, True, -1, 2**70, 1.5, math.nan, "", "$0", "inf", "\x00", [], [[]], [None], {}]


def mutated(value, rng):
    if rng.random() < 0.06:
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {k: mutated(v, rng) for k, v in value.items() if rng.random() > 0.02}
    return [mutated(item, rng) for item in value] if isinstance(value, list) else value


def test_a_damaged_job_is_refused_or_reads_back_the_same():
    rich = op(
        "conv2d",
        normal(1, 2, 4, 4, layout="channels_last"),
        weight(2, 2, 1, 1),
        kwargs={"stride": [1, 1]},
        quantize={"scheme": "16a8w", "calibration": [[normal(1, 2, 4, 4)]]},
        expect={"host_ops": {"conv2d": 0}, "outputs": [{"arange": [0, 4, 1]}]},
        xfail={"reason": "why", "cause": "mismatch"},
        labels={"a": "b"},
        outputs=[0],
    )
    rng = random.Random(0)
    refused = 0
    for _ in range(1500):
        try:
            job = Limits().parse_job(mutated(rng.choice([COSH, NEG_OF_RELU, rich]), rng))
        except InvalidRequest:
            refused += 1
        else:
            written = json.dumps(job.to_json(), allow_nan=False)
            assert Job.parse(json.loads(written)).to_json() == job.to_json()
    assert 300 < refused < 1400
