import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from oprig import CaptureError, InvalidRequest, Tolerance
from oprig.capture import capture
from oprig.job.limits import Limits
from oprig_workers.frontends.pytorch.model import build_and_run_eager, export
from oprig_workers.tensors.job_data import load_job_data

X = torch.tensor([[1.0, -2.0, 3.0], [0.5, 0.25, -4.0]])


@torch.library.custom_op("oprig_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


double.register_fake(torch.empty_like)


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.trained = nn.Parameter(torch.rand(3))
        self.frozen = nn.Parameter(torch.rand(3), requires_grad=False)
        self.register_buffer("kept", torch.rand(3))
        self.register_buffer("passing", torch.rand(3), persistent=False)
        self.loose = torch.rand(3)

    def forward(self, x):
        return (x * self.trained + self.frozen - self.kept) * self.passing / self.loose

    def encode(self, x):
        return x * self.trained


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 3))

    def forward(self, x):
        return self.total.add_(x) * 2


class Scale(nn.Module):
    def forward(self, x, gain=1, *, mask):
        return x * gain * mask


def without_gradients(x):
    with torch.no_grad():
        y = x.sin()
    return y + x


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def rebuild(captured, folder):
    """The worker's module for a job, its tensors and its outputs."""
    for digest, data in captured.blobs.items():
        (folder / digest).write_bytes(data)
    case = load_job_data(captured.job, folder)
    return case, *build_and_run_eager(captured.job.plan, case, Limits())


def outline(program):
    """Each node with its arguments, and each placeholder with all that a pass can tell of it."""
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    rows, numbers = [], {}
    for node in program.graph.nodes:
        numbers[node] = f"%{len(numbers)}"
        if node.op == "placeholder":
            spec, value = specs[node.name], node.meta["val"]
            found = value.dtype, value.shape, value.stride(), value.requires_grad
            rows.append((spec.kind, spec.persistent, *found))
        else:
            arguments = torch.fx.node.map_arg((node.args, node.kwargs), numbers.get)
            rows.append((node.target, repr(arguments)))
    return rows


IMAGE = torch.rand(1, 2, 3, 3)
RETRACED = {
    "every role": (Holder(), X),
    "state": (Counter(), X),
    "channels last": (
        nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last),
        IMAGE.to(memory_format=torch.channels_last),
    ),
    "channels last with one channel": (
        nn.Sequential(nn.Conv2d(1, 2, 2), nn.Conv2d(2, 2, 1)).to(memory_format=torch.channels_last),
        torch.rand(1, 1, 3, 3).to(memory_format=torch.channels_last),
    ),
    "a number in first place": (Calls(lambda x: torch.div(2, x) + torch.sub(1, x)), X),
    "special values": (
        Calls(lambda x: x.masked_fill(x < 0, -torch.inf).clamp(max=1e300)),
        X.double(),
    ),
    "factories": (Calls(lambda x: x + torch.arange(3, dtype=torch.int8) * torch.tensor(2.0)), X),
    "lists": (Calls(lambda x: torch.cat(x.unbind(0)[::-1])[torch.tensor([4, 0])]), X),
    "strings": (Calls(lambda x: torch.einsum("ab,cb->ac", x, x).div(2, rounding_mode="floor")), X),
    "an input as an output": (Calls(lambda x: (x.exp(), x)), X),
}


@pytest.mark.parametrize("name", RETRACED)
def test_the_worker_exports_the_graph_that_the_user_does(name, tmp_path):
    module, x = RETRACED[name]
    own = torch.export.export(module, (x,))
    case, model, got = rebuild(capture(module, x, target="tosa"), tmp_path)
    assert outline(export(model, case.inputs)) == outline(own)
    want = torch.utils._pytree.tree_leaves(module(x))
    # What a model writes to its state is judged too, after what it returns.
    want += [module.total] if isinstance(module, Counter) else []
    assert [array.tolist() for array in got] == [tensor.tolist() for tensor in want]


def test_a_decomposed_program_keeps_its_writes(tmp_path):
    program = torch.export.export(Counter(), (X,)).run_decompositions()
    _, model, got = rebuild(capture(program, target="tosa"), tmp_path)
    assert got[0].tolist() == ((1 + X) * 2).tolist()
    model(X)
    assert model(X)[0].tolist() == ((1 + 2 * X) * 2).tolist()


def test_a_method_keeps_the_roles_of_its_weights():
    job = capture(Holder().encode, X, target="tosa").job
    used = job.inputs[int(job.graph[0].args[1][1:])]
    assert (job.name, used.role) == ("encode", "parameter")


@pytest.mark.parametrize(
    "x",
    [
        torch.tensor([-0.0, torch.nan, 1e-40]),
        torch.tensor([2**63 - 1, -(2**63)]),
        torch.tensor([1.5, -3], dtype=torch.bfloat16),
        torch.tensor(True),
        torch.zeros(0, 3),
        torch.arange(6.0)[2:5],
    ],
    ids=str,
)
def test_inputs_keep_every_bit(x, tmp_path):
    case, _, _ = rebuild(capture(torch.clone, x, target="portable"), tmp_path)
    assert case.inputs[0].shape == x.shape
    assert case.inputs[0].tobytes() == bytes(x.flatten().view(torch.uint8).tolist())


def test_numpy_inputs_in_any_order_of_bytes_and_axes_are_the_tensor():
    odd = np.asfortranarray(X.numpy().astype(">f4"))
    assert capture(torch.neg, odd, target="tosa") == capture(torch.neg, X, target="tosa")


def test_job_fields_are_keywords():
    job = capture(
        nn.ReLU(), X, target="u85", tolerance=Tolerance(qtol=3), expect={"outputs": X.relu()}
    ).job
    assert (job.name, job.tolerance.qtol, job.expect.outputs[0].shape) == ("ReLU", 3, [2, 3])


def test_calibration_samples_are_matched_by_keyword(tmp_path):
    samples = [((2 * X,), {"mask": 3 * X}), (4 * X,)]
    quantize = {"calibration": iter(samples)}
    captured = capture(Scale(), X, kwargs={"mask": -X}, target="u55", quantize=quantize)
    case, _, _ = rebuild(captured, tmp_path)
    assert [[array[0, 0] for array in sample] for sample in case.calibration] == [[2, 3], [4, -1]]


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (lambda x: double(x), "oprig_tests.double.default: a graph holds ATen ops only"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "no control flow"),
        (lambda x: x[x > 0], "depends on a tensor's values"),
        (lambda x: x * 1j, "cannot hold its argument 1j"),
        (lambda x: x + torch.empty_like(x), "memory that nothing wrote"),
        (without_gradients, r"torch.no_grad\(\) block"),
        (
            lambda x: torch.ops.quantized_decomposed.choose_qparams(x, 0, 9, 1e-3, torch.int8),
            "static quantization only",
        ),
    ],
)
def test_what_a_graph_cannot_say_is_named_with_the_way_through(module, cause):
    with pytest.raises(CaptureError, match=f"{cause}.*Compile it yourself"):
        capture(module, X, target="u55")


def test_the_advice_on_no_grad_works():
    with torch.no_grad():
        assert len(capture(without_gradients, X, target="u55").job.graph) == 2


def test_dynamic_shapes_are_refused():
    dynamic = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(nn.ReLU(), (X,), dynamic_shapes=dynamic)
    with pytest.raises(CaptureError, match=r"is dynamic.*Compile it yourself"):
        capture(program, X, target="u55")


@pytest.mark.parametrize(
    ("module", "inputs", "cause"),
    [
        (nn.Linear(4, 2), X, "inputs do not fit Linear.*shapes cannot be multiplied"),
        (nn.Linear(3, 2), (X, X), "inputs do not fit Linear.*positional argument"),
        (nn.Linear(3, 2), None, "inputs do not fit Linear.*missing"),
        (lambda x: x if x.sum() > 0 else -x, X, "runs, but torch.export cannot trace it.*data-dep"),
        (nn.Dropout(), X, r"random numbers.*eval\(\)"),
        (nn.Identity(), X, "calls no op"),
        (lambda x: None, X, "returns no tensor"),
        (nn.ReLU, X, "expected a module"),
        (nn.ReLU(), X.T, "strides.*contiguous"),
        (lambda x, weight=X.T: x @ weight, X, "strides.*contiguous"),
        (nn.ReLU(), X.to("meta"), "meta device"),
        (torch.neg, X.to(torch.complex128), "complex128"),
        (b"no program", X, "this is not a model"),
    ],
)
def test_bad_input_names_its_cause(module, inputs, cause):
    with pytest.raises(CaptureError, match=cause):
        capture(module, inputs, target="u55")


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((X[:1], 2), {"mask": X}, r"x was exported as float32\[2, 3\], but is float32\[1, 3\]"),
        ((X, 2), {"mask": X.int()}, r"mask was exported as float32\[2, 3\], but is int32"),
        ((X, 3), {"mask": X}, "gain was exported as 2, but is 3"),
        ((X, 2, X), {}, r"takes \(x, gain, mask=mask\), but got \(float32"),
    ],
)
def test_inputs_must_be_like_those_of_the_export(args, kwargs, cause):
    program = torch.export.export(Scale(), (X, 2), {"mask": X.clone()})
    with pytest.raises(CaptureError, match=cause):
        capture(program, args, kwargs=kwargs, target="u55")


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"qtol": 2}, InvalidRequest, "did you mean 'tolerance.qtol'"),
        ({"outputs": [0]}, InvalidRequest, "capture fills this in"),
        ({"quantizer": object()}, CaptureError, "own quantizer.*Compile it yourself"),
        ({"quantize": object()}, CaptureError, "own quantizer.*Compile it yourself"),
        ({"passes": []}, CaptureError, "Compile it yourself"),
        ({"quantize": {"calibration": [X, X[0]]}}, CaptureError, "calibration sample 1"),
        ({"quantize": {"calibration": 3}}, CaptureError, "an iterable of samples"),
        ({"quantize": {"calibration": []}}, CaptureError, "no samples"),
    ],
)
def test_a_bad_field_is_named(fields, error, cause):
    with pytest.raises(error, match=cause):
        capture(nn.ReLU(), X, target="u55", **fields)


def test_importing_oprig_loads_no_torch():
    code = "import sys, oprig, oprig.cli; oprig.capture.capture; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
