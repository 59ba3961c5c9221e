"""Models that their users quantized, and layers with a scheme of their own."""

import copy

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import (
    EthosUQuantizer,
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import oprig
from oprig.capture import capture
from oprig.job.schema import Job
from oprig_workers.internals import shortcuts
from tests.jobs import normal, step

NPU = "ethos-u55-128"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.curve = nn.Tanh()
        self.head = nn.Linear(16, 5)

    def forward(self, x):
        return self.head(self.curve(self.body(x)).flatten(1))


class Miscompiled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return torch.neg(torch.relu(self.first(x) * x))


with torch.random.fork_rng():
    torch.manual_seed(0)
    NET, MISCOMPILED, X = Net().eval(), Miscompiled(), torch.randn(1, 2, 4, 4)


@pytest.fixture(scope="module", autouse=True)
def quick_exports():
    with shortcuts.apply():
        yield


def arms(config=None):
    quantizer = EthosUQuantizer(EthosUCompileSpec(NPU))
    return quantizer.set_global(config or get_symmetric_quantization_config())


def prepared(model, quantizer, prepare=prepare_pt2e):
    exported = torch.export.export(copy.deepcopy(model), (X,)).module(check_guards=False)
    observed = prepare(exported, quantizer)
    observed(X)
    return observed


@pytest.fixture(scope="module")
def converted():
    return convert_pt2e(prepared(NET, arms()))


def test_a_quantized_module_is_compiled_as_it_is_in_each_form(client, converted, tmp_path):
    result = oprig.check(converted, X, target=NPU, layers=True, client=client)
    assert (result.compared, result.delegation.count) == ("followed", 1)
    assert result.recipe.quantizer is None
    assert result.performance.cycles.value > 0
    assert [(layer.name, layer.passed) for layer in result.layers] == [
        ("body.0", True),
        ("curve", True),
        ("head", True),
    ]
    exported = torch.export.export(converted, (X,))
    torch.export.save(exported, tmp_path / "net.pt2")
    for form in (exported, tmp_path / "net.pt2"):
        again = client.check(form, X, target=NPU)
        assert again.artifacts["program.pte"] == result.artifacts["program.pte"]
    job = capture(converted, X, target="tosa").job
    assert (job.scheme, job.canonical_target.name) == ("int8", "TOSA-1.0+INT")


def test_a_module_that_was_trained_with_quantization(client):
    config = get_symmetric_quantization_config(is_qat=True)
    # Without batch norm, for which torchao traces dozens of patterns.
    model = nn.Sequential(NET.body[0], nn.ReLU(), nn.Dropout(), nn.Flatten(), NET.head)
    observed = prepared(model, arms(config), prepare_qat_pt2e)
    optimizer = torch.optim.SGD(observed.parameters(), lr=0.01)
    observed(X).square().sum().backward()
    optimizer.step()
    with pytest.raises(oprig.CaptureError, match=r"convert_pt2e\(model\)"):
        capture(observed, X, target=NPU)
    trained = convert_pt2e(observed)
    with pytest.raises(oprig.CaptureError, match="training mode") as raised:
        capture(trained, X, target=NPU)
    exec(str(raised.value).split("`")[-2], {"model": trained})
    assert client.check(trained, X, target=NPU).delegation.host_ops == []


def test_the_scheme_and_a_layer_in_floats_are_read_from_the_graph(client):
    quantizer = arms(get_symmetric_a16w8_quantization_config()).set_module_name("curve", None)
    model = convert_pt2e(prepared(NET, quantizer))
    job = capture(model, X, target="tosa").job
    assert (job.scheme, job.canonical_target.name) == ("16a8w", "TOSA-1.0+INT+int16")
    delegation = client.check(model, X, target="tosa").delegation
    assert (delegation.count, [op.op for op in delegation.host_ops]) == (2, ["tanh.default"])


def test_a_fault_in_a_quantized_module_is_found_at_its_layer(client):
    with pytest.raises(oprig.CheckFailed, match=r"(?s)fail/mismatch.*first wrong layer is `neg`"):
        client.check(convert_pt2e(prepared(MISCOMPILED, arms())), X, target=NPU)


def test_another_quantizers_module_is_told_why_nothing_is_delegated(client):
    def rounded(x):
        ops, qparams = torch.ops.quantized_decomposed, (0.05, 0, -128, 127, torch.int8)
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *qparams), *qparams)

    def model(x):
        return rounded(rounded(x).tanh())

    with pytest.raises(oprig.CheckFailed, match=r"(?s)fail/delegation.*with `EthosUQuantizer`"):
        client.check(model, X, target=NPU)


@pytest.mark.parametrize("quantize", [True, "16a8w", {"calibration": [X]}])
def test_it_is_not_quantized_again(converted, quantize):
    with pytest.raises(oprig.InvalidRequest, match=r"already quantized.*leave `quantize` out"):
        capture(converted, X, target=NPU, quantize=quantize)


@pytest.mark.parametrize("target", ["tosa", NPU])
def test_layers_get_another_scheme_or_stay_in_floats(client, target):
    layers = {"head": "16a8w", "curve": False}
    result = client.check(NET, X, target=target, quantize={"layers": layers})
    assert result.recipe.quantizer.layers == layers
    assert result.delegation.count == 2
    assert [(op.op, op.reason) for op in result.delegation.host_ops] == [
        ("tanh.default", "its layer is left in floats")
    ]
    assert result.outputs[0].scale < float(NET(X).detach().abs().max()) / 2**9
    assert not any("no effect" in note for note in result.notes)


def test_a_layer_in_floats_excuses_no_other_op_on_the_cpu(client):
    def model(x):
        return torch.sort(x.tanh() + x)[0]

    with pytest.raises(oprig.CheckFailed, match=r"(?s)fail/delegation.*sort.* stays on the CPU"):
        client.check(model, X, target="tosa", quantize={"layers": {"tanh": False}})


def test_a_layer_that_is_folded_away_is_reported(client):
    result = client.check(NET, X, target=NPU, quantize={"layers": {"body.1": False}})
    assert any("`body.1` in quantize.layers has no effect" in note for note in result.notes)


def layered(layers):
    graph = [
        step("a", "exp", "$0") | {"module": "body.0"},
        step("b", "exp", "$a") | {"module": "body.1"},
        step("body", "exp", "$b") | {"module": "body2"},
    ]
    fields = {"graph": graph, "inputs": [normal(2)], "target": "tosa"}
    return Job.parse(fields | {"quantize": {"layers": layers}})


def test_the_narrowest_name_decides():
    assert layered({"body.1": False, "body": "16A8W"}).node_schemes == {"a": "16a8w", "b": False}
    assert layered({"body.0": False, "a": "int8", "$body": False}).node_schemes == {
        "a": "int8",
        "body": False,
    }


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"bdy.1": False}, "unknown layer 'bdy.1'; did you mean 'body.1'"),
        ({"body": "int16"}, "unknown scheme 'int16'"),
        ({"body": True}, "or false, for floats"),
    ],
)
def test_a_wrong_layer_or_scheme_is_refused(layers, message):
    with pytest.raises(oprig.InvalidRequest, match=message):
        layered(layers)


def test_one_model_is_compiled_once_whatever_its_inputs(client, converted):
    for model, quantize in ((NET, {"calibration": [X, -X]}), (converted, None)):
        first, second = (
            oprig.check(model, x, target=NPU, quantize=quantize, client=client) for x in (X, X / 2)
        )
        assert second.cached
        assert first.artifacts["program.pte"] == second.artifacts["program.pte"]
        assert first.artifacts["output0.npy"] != second.artifacts["output0.npy"]
