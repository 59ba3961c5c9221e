"""Jobs of every kind, through a real service and worker."""

import io

import numpy as np
import pytest

from oprig.protocol.result import Figure
from tests.jobs import COSH, NEG_OF_RELU, normal, op, step, weight
from tests.serving import outcome, run_all

IMAGE = normal(1, 4, 8, 8)
CONV = op("conv2d", IMAGE, weight(8, 4, 3, 3), weight(8), target="u85")
INTEGERS = {"shape": [6], "randint": [-50, 50]}
VENDOR_INI = """\
[System_Config.Acme]
inherit=System_Config.Ethos_U55_High_End_Embedded
OffChipFlash_clock_scale=0.01
[Memory_Mode.Acme_Small]
inherit=Memory_Mode.Shared_Sram
arena_cache_size=65536
"""
TWO_DELEGATES = {
    "graph": [
        step("a", "add", "$0", "$0"),
        step("w", "where", "$1", "$a", "$0"),
        step("y", "mul", "$w", "$w"),
    ],
    "inputs": [normal(2, 8), {"shape": [2, 8], "bernoulli": 0.5}],
    "target": "u55",
    "expect": {"delegates": 2, "host_ops": {"where": 1}},
}
STATE = {
    "graph": [step("s", "add_", "$1", "$0"), step("y", "mul", "$s", "$0")],
    "inputs": [normal(4), {"data": [1, 2, 3, 4], "constant": True}],
    "expect": {"delegates": "any"},
}

CASES = {
    # Kinds of op, argument and output.
    "cosh": (COSH, "pass"),
    "conv": (CONV, "pass"),
    "conv 16a8w": (CONV | {"quantize": "16a8w"}, "pass"),
    "linear 16a8w": (
        op("linear", normal(2, 8), weight(4, 8), target="u55", quantize="16a8w"),
        "pass",
    ),
    "per tensor": (CONV | {"quantize": {"per_channel": False, "symmetric_io": True}}, "pass"),
    "pool": (op("avg_pool2d", IMAGE, 2, target="u55"), "pass"),
    "softmax": (op("softmax", normal(2, 8), -1, target="u85"), "pass"),
    "scalar output": (op("sum", normal(3, 4), target="u55"), "pass"),
    "keywords": (op("mean", IMAGE, kwargs={"dim": [2, 3], "keepdim": True}, target="u85"), "pass"),
    "list of tensors": (op("cat", [normal(2, 3), normal(2, 5)], 1, target="u55"), "pass"),
    "chosen outputs": (op("unbind", normal(3, 4), outputs=[2, 0], target="u85"), "pass"),
    "integers": (op("mul", INTEGERS, INTEGERS, target="TOSA-1.0+INT", quantize=False), "pass"),
    "bfloat16": (op("add", *[normal(8, dtype="bf16")] * 2, target="TOSA-1.0+FP+bf16"), "pass"),
    "in place": (op("relu_", normal(8), expect={"delegates": "any"}), "pass"),
    "channels last": (
        CONV | {"inputs": [IMAGE | {"layout": "channels_last"}, weight(8, 4, 3, 3)]},
        "pass",
    ),
    "channels last 5-D": (op("relu", normal(1, 2, 3, 4, 5, layout="channels_last")), "pass"),
    "two delegates": (TWO_DELEGATES, "pass"),
    "state": (STATE | {"target": "tosa"}, "pass"),
    # The quantizer turns `add_` into `add`, so the state never changes.
    "quantized state": (STATE | {"target": "u85"}, "fail/mismatch"),
    "portable": (op("softmax", IMAGE | {"layout": "contiguous"}, 1, target="portable"), "pass"),
    "kernels walked": (op("nonzero", INTEGERS, target="portable", runner="numpy"), "pass"),
    # Hardware.
    "u55-32": (CONV | {"target": "u55-32", "options": {"memory_mode": "Sram_Only"}}, "pass"),
    "u65-512": (CONV | {"target": "u65-512", "options": {"optimise": "size"}}, "pass"),
    "u85-2048": (CONV | {"target": "u85-2048", "options": {"memory_mode": "Shared_Sram"}}, "pass"),
    "stock board": (CONV | {"target": "u55"}, "pass"),
    "vendor's board": (
        CONV
        | {
            "target": "u55",
            "options": {
                "vela_ini": VENDOR_INI,
                "system_config": "Acme",
                "memory_mode": "Acme_Small",
            },
        },
        "pass",
    ),
    "impossible board": (
        COSH | {"options": {"memory_mode": "Dedicated_Sram_384KB"}},
        "error/invalid_job",
    ),
    # Calibration.
    "wide calibration": (
        COSH | {"quantize": {"calibration": [[{"shape": [10, 10], "uniform": [-2, 2]}]]}},
        "pass",
    ),
    "narrow calibration": (
        op(
            "abs", normal(64), quantize={"calibration": [[{"shape": [64], "uniform": [-0.1, 0.1]}]]}
        ),
        "fail/quantization",
    ),
    # Expectations.
    "two wanted": (COSH | {"expect": {"delegates": 2}}, "fail/delegation"),
    "absent aten op": (COSH | {"expect": {"aten_ops": ["sinh"]}}, "fail/delegation"),
    "absent edge op": (COSH | {"expect": {"edge_ops": ["sinh"]}}, "fail/delegation"),
    "absent host op": (COSH | {"expect": {"host_ops": {"cosh": 1}}}, "fail/delegation"),
    "float on an NPU": (COSH | {"quantize": False}, "fail/delegation"),
    "own outputs": (op("neg", [1, 2], expect={"outputs": [{"data": [-1, -2]}]}), "pass"),
    "wrong outputs": (op("neg", [1, 2], expect={"outputs": [{"data": [-1, 2]}]}), "fail/mismatch"),
    "too slow": (COSH | {"expect": {"max_cycles": 1}}, "fail/budget"),
    "too large": (COSH | {"expect": {"max_sram_bytes": 1}}, "fail/budget"),
    "no cycles on TOSA": (op("neg", [1], expect={"max_cycles": 10**9}), "error/unsupported"),
    "past the pool": (
        op("add", normal(1200, 1024), normal(1200, 1024), target="u55", runner="none"),
        "fail/budget",
    ),
    "other execution": (op("neg", [1], expect={"executed": "firmware"}), "error/no_runner"),
    # Runners.
    "miscompile": (NEG_OF_RELU, "fail/mismatch"),
    "compile only": (NEG_OF_RELU | {"runner": "none"}, "pass"),
    "before Vela": (NEG_OF_RELU | {"runner": "tosa"}, "fail/mismatch"),
    "reference model": (CONV | {"runner": "tosa-reference", "cross_check": True}, "pass"),
    "not for this target": (
        COSH | {"runner": "executorch", "xfail": "any failure"},
        "error/no_runner",
    ),
    "declared missing": (
        COSH | {"runner": "no.such", "xfail": {"cause": "no_runner"}},
        "xfail/no_runner",
    ),
    # Jobs that PyTorch rejects.
    "bad shapes": (op("mm", normal(2, 3), normal(2, 3), xfail="any failure"), "error/invalid_job"),
    "bad index": (op("unbind", normal(2), outputs=[5]), "error/invalid_job"),
    "huge result": (op("repeat", normal(8), [10**6, 10**6]), "error/invalid_job"),
    "huge from nothing": (op("zeros", [10**6, 10**6]), "error/invalid_job"),
}


@pytest.fixture(scope="module")
def records(client):
    return run_all(client, {name: job for name, (job, _) in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_outcome(records, name):
    assert outcome(records[name]) == CASES[name][1], records[name].result.message


@pytest.mark.parametrize(
    ("name", "executed"),
    [
        ("cosh", "command_stream"),
        ("u65-512", "command_stream"),
        ("before Vela", "tosa"),
        ("reference model", "tosa"),
        ("float on an NPU", "kernels"),
        ("portable", "kernels"),
        ("compile only", "nothing"),
        ("other execution", "nothing"),
        ("bad shapes", "nothing"),
    ],
)
def test_a_result_says_what_executed_it(records, name, executed):
    assert records[name].result.executed == executed


def test_the_artifacts_bear_the_figures_out(client, records):
    files = client.artifacts(records["miscompile"])
    assert {"program.pte", "delegate0.tosa", "log.txt"} <= set(files)
    given, got, want = (
        np.load(io.BytesIO(files[f"{n}0.npy"])) for n in ("input", "output", "reference")
    )
    assert given.tolist() == [-2, -1, 1, 2]
    np.testing.assert_allclose(want, [0, 0, -1, -2], atol=0.01)
    assert records["miscompile"].result.outputs[0].max_abs_error == pytest.approx(
        abs(got - want).max()
    )


def test_velas_figures_are_marked_as_estimates(records):
    performance = records["conv"].result.performance
    assert performance.cycles.value > 0
    assert {one.source for _, one in performance if isinstance(one, Figure)} == {"estimated"}


def test_a_vendors_configuration_reaches_vela(records):
    stock, vendor = (
        records[n].result.performance.cycles for n in ("stock board", "vendor's board")
    )
    assert vendor.value > stock.value


def test_settings_reach_the_quantizer(records):
    def scale(name):
        return records[name].result.outputs[0].scale

    assert scale("conv 16a8w") < scale("conv") / 50
    assert scale("wide calibration") > 2 * scale("cosh")


def test_each_host_op_has_the_partitioners_reason(records):
    result = records["two delegates"].result
    (host_op,) = result.delegation.host_ops
    assert host_op.op == "where.self"
    assert "bool" in host_op.reason
    assert {"delegate0.tosa", "delegate1.tosa"} <= set(result.artifacts)


def test_pytorchs_reason_is_passed_on(records):
    assert "shapes cannot be multiplied" in records["bad shapes"].result.message
    assert "max_tensor_elements" in records["huge result"].result.message


def test_the_command_stream_agrees_with_the_reference_model(records):
    assert records["reference model"].result.cross_check.agrees is True
