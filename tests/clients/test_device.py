"""`oprig.compile` gives a device that is called like its model."""

import io
import runpy
from collections import namedtuple

import httpx
import numpy as np
import pytest
import torch
from torch import nn

import oprig
from oprig import CaptureError, CheckFailed
from oprig.client import device as devices
from oprig.job.call import Call, Stack
from tests.serving import ROOT, until
from tests.workers import tflite_models

X = torch.randn(23, 4, generator=torch.Generator().manual_seed(0))
U55 = {"target": "u55", "quantize": {"calibration": X}}
Pair = namedtuple("Pair", "total parts")


def linear():
    torch.manual_seed(0)
    return nn.Linear(4, 3).eval()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        return self.total.add_(x) * 2


@pytest.fixture(scope="module")
def device(client):
    return oprig.compile(linear(), samples=X, client=client, **U55)


@pytest.fixture(scope="module")
def on_device(client, device):
    data = client.download(device.result.artifacts["samples_output0.npy"])
    return torch.from_numpy(np.load(io.BytesIO(data))[:, 0])


def test_it_gives_the_devices_numbers_in_the_shape_that_the_model_would(device, on_device):
    assert not torch.equal(on_device, linear()(X))
    for given, right in [
        (X, on_device),
        (X[:1], on_device[:1]),
        (X[0], on_device[0]),
        (X[:, None], on_device[:, None]),
        (X[:0], on_device[:0]),
    ]:
        assert torch.equal(device.eval().to("cpu")(given), right)
    assert torch.equal(device(input=X), on_device)
    np.testing.assert_array_equal(device(X.double().numpy()), on_device.numpy(), strict=True)


def test_a_large_batch_goes_in_several_calls(device, on_device, monkeypatch):
    monkeypatch.setattr(devices, "CALL_BYTES", 80)
    assert torch.equal(device(X), on_device)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((X[:, :3],), r"the shape \[23, 3\]"),
        ((X.T,), r"the shape \[4, 23\]"),
        ((X.int(),), "the dtype is int32"),
        ((X.byte(),), "the dtype is uint8"),
        ((X.double(),), "the dtype is float64"),
        ((X, X), "takes"),
        ((X.tolist(),), "takes|tensor"),
        ((X.log(),), "holds a NaN"),
    ],
)
def test_a_wrong_batch_is_refused_before_it_is_sent(device, monkeypatch, arguments, said):
    monkeypatch.delattr(oprig.Client, "call")
    with pytest.raises(CaptureError, match=said):
        device(*arguments)


def test_calls_leave_no_job(service, client, device):
    def newest():
        return httpx.get(f"{service.url}/v1/jobs?limit=3").json()["jobs"]

    (job, *_) = before = newest()
    stack = Stack.of("float32", [1, 1, 4], X[0].numpy().tobytes())
    call = Call(device="mine", inputs=[stack])
    answer = client.call(job["id"], call)
    assert (answer.result.verdict, answer.result.artifacts) == ("pass", {})
    assert newest() == before
    until(lambda: httpx.get(f"{service.url}/v1/calls/{answer.id}").status_code == 404)
    short = call.model_copy(update={"inputs": [stack.model_copy(update={"shape": [2, 1, 4]})]})
    assert client.call(job["id"], short).result.cause == "invalid_job"
    with pytest.raises(oprig.InvalidRequest, match="a call goes to"):
        client.submit(job["job"] | {"call": call.to_json()})


def test_the_structure_is_the_models_own_and_a_last_batch_is_filled_up(client):
    class Model(nn.Module):
        def forward(self, a, *, b):
            return {"pair": Pair(a + b, [a * 2, None])}

    device = oprig.compile(Model(), X[:5], kwargs={"b": X[5:10]}, target="tosa", client=client)
    got = device(X, b=X.flip(0))
    assert isinstance(got["pair"], Pair)
    torch.testing.assert_close(got, Model()(X, b=X.flip(0)))


@pytest.mark.parametrize(
    "fields",
    [
        {"runner": "tosa"},
        {"runner": "tosa-reference"},
        {"board": "himax-we2", "target": None},
        {"target": "u65", "options": {"memory_mode": "Dedicated_Sram"}},
        {"quantize": {"calibration": X, "io": "quantized"}},
    ],
    ids=str,
)
def test_every_way_of_running_gives_the_same(client, on_device, fields):
    device = oprig.compile(linear(), X[:1], client=client, **U55 | fields)
    assert torch.equal(device(X), on_device)


def test_files(client, device, on_device, tmp_path):
    torch.export.save(torch.export.export(linear(), (X[:1].clone(),)), tmp_path / "m.pt2")
    assert torch.equal(oprig.compile(tmp_path / "m.pt2", client=client, **U55)(X), on_device)
    pte = client.download(device.result.artifacts["program.pte"])
    assert torch.equal(oprig.compile(pte, client=client)(X), on_device)


def test_a_tflite_gives_integers_for_integers_and_floats_for_floats(client):
    pictures = np.random.default_rng(0).integers(-128, 128, (6, 8, 8, 3), np.int8)
    device = oprig.compile(tflite_models.classifier(), pictures[:1], target="u55", client=client)
    first = np.load(io.BytesIO(client.download(device.result.artifacts["output0.npy"])))
    scores, scale = device(pictures), np.float32(4 / 127)
    np.testing.assert_array_equal(scores[:1], first, strict=True)
    np.testing.assert_array_equal(device(pictures * scale), scores * scale, strict=True)


def test_state_carries_over_until_reset_whichever_worker_has_it(client, monkeypatch):
    devices_ = [oprig.compile(Counter(), X[:1], target="portable", client=client) for _ in range(9)]
    right = X.cumsum(0) * 2
    monkeypatch.setattr(devices, "CALL_BYTES", 50)
    # There are more of them than the workers keep, so some must be brought up to date.
    for part in (slice(0, 1), slice(1, 12), slice(12, 23)):
        for one in devices_:
            torch.testing.assert_close(one(X[part]), right[part])
    devices_[0].reset()
    torch.testing.assert_close(devices_[0](X[:2]), right[:2])


def test_a_tflites_variable_carries_over(client):
    device = oprig.compile(tflite_models.accumulator(), target="u55", client=client)
    ones = np.ones((2, 4), np.int8)
    assert [*device(ones)[:, 0], *device(ones)[:, 0]] == [1, 2, 3, 4]
    device.reset()
    assert device(ones)[0, 0] == 1


def test_what_the_model_writes_to_an_input_is_written(client):
    def step(x, total):
        return total.add_(x) * 2

    device = oprig.compile(step, (X[:1], X[1:2].clone()), target="portable", client=client)
    device(X[:1], total := torch.ones(1, 4))
    assert torch.equal(total, X[:1] + 1)


def test_a_fault_raises_and_the_device_goes_on(client):
    table = nn.Embedding(4, 2).eval()
    device = oprig.compile(table, torch.tensor([[1]]), target="portable", client=client)
    with pytest.raises(CheckFailed, match="fail/run"):
        device(torch.tensor([[0], [99]]))
    assert torch.equal(device(torch.tensor([[3]])), table.weight[3][None, None])


def test_a_model_that_fails_its_check_gives_no_device(client):
    with pytest.raises(CheckFailed, match="fail/budget"):
        oprig.compile(linear(), X[:1], client=client, expect={"max_flash_bytes": 1}, **U55)
    with pytest.raises(oprig.InvalidRequest, match="no device"):
        oprig.compile(linear(), X[:1], client=client, runner="none", **U55)


def example(name, service, monkeypatch):
    monkeypatch.setenv("OPRIG_SERVER", service.url)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    return runpy.run_path(str(ROOT / f"examples/{name}/{name}.py"))["main"]()


def test_the_detector_example(service, monkeypatch):
    scores = example("detector", service, monkeypatch)
    assert scores["device"] > 0.9
    assert scores["device"] == pytest.approx(scores["float"], abs=0.03)


def test_the_streaming_example(service, monkeypatch, capsys):
    example("streaming", service, monkeypatch)
    said = capsys.readouterr().out
    assert "a short memory: pass" in said
    assert "a long memory: the state in output 1 sticks" in said
