"""A captured module must give the program that compiling it directly gives.

The direct side uses ExecuTorch as its tutorials do, and none of the worker's compile path.
"""

import copy
from dataclasses import dataclass, field

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch.utils._pytree import tree_map_only
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import oprig
from oprig.capture import capture
from oprig_workers.frontends.pte import reading
from oprig_workers.internals import shortcuts


def conv_norm(before, after, kernel, groups=1):
    norm = nn.BatchNorm2d(after)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return nn.Conv2d(before, after, kernel, padding=kernel // 2, groups=groups, bias=False), norm


class InvertedResidual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *conv_norm(4, 8, 1),
            nn.ReLU6(inplace=True),
            *conv_norm(8, 8, 3, groups=8),
            nn.ReLU6(inplace=True),
            *conv_norm(8, 4, 1),
        )

    def forward(self, x):
        y = self.body(x)
        y += x
        return y


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


class Buffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.randn(4))
        self.register_buffer("order", torch.tensor([2, 0, 3, 1]))
        self.register_buffer("gain", torch.rand(4), persistent=False)
        self.floor = torch.randn(4)

    def forward(self, x):
        y = torch.index_select(x + self.shift, 1, self.order) * self.gain
        return torch.maximum(y, self.floor) * torch.tensor(0.5)


class State(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.rand(4))
        self.register_buffer("total", torch.rand(2, 4))

    def forward(self, x):
        total = self.total + x.abs()
        self.total.copy_(total)
        return total * x + self.shift


class TiedWeights(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x).relu())


class NestedInputs(nn.Module):
    def forward(self, pair, scale, *, table, flip):
        y = (pair[0] - pair[1]) * scale
        return (y.T if flip else y) + table["b"] - 2 * table["a"]


class SeveralOutputs(nn.Module):
    def forward(self, x):
        low, high = x.split(2, dim=1)
        return {"sum": (low + high).sigmoid(), "rest": (low > high, [high * 3])}


class ScalarBuffer(nn.Module):
    def __init__(self, persistent):
        super().__init__()
        self.register_buffer("gain", torch.tensor(3.0), persistent=persistent)

    def forward(self, x):
        return x * self.gain


@dataclass
class Case:
    module: nn.Module
    args: tuple
    kwargs: dict = field(default_factory=dict)
    npu: str = "ethos-u55-128"

    @property
    def samples(self):
        """Wider than the inputs, so that a job which ignored them would get other scales."""
        call = (self.args, self.kwargs)
        return [tree_map_only(torch.Tensor, lambda x, k=k: x * k, call) for k in (1.5, -1.25)]


def make_cases():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        image, rows = torch.randn(1, 4, 6, 6), torch.randn(2, 4)
        table = {"b": torch.randn(4, 2), "a": torch.randn(4, 2)}
        u85 = "ethos-u85-128"
        return {
            "conv with batch norm": Case(nn.Sequential(*conv_norm(4, 4, 3), nn.ReLU()), (image,)),
            "inverted residual": Case(
                InvertedResidual(), (image.to(memory_format=torch.channels_last),)
            ),
            "attention": Case(Attention(), (torch.randn(1, 3, 8),), npu=u85),
            "lstm": Case(nn.LSTM(4, 4), (torch.randn(2, 1, 4),), npu=u85),
            "buffers": Case(Buffers(), (rows,), npu=u85),
            "state": Case(State(), (rows,)),
            "tied weights": Case(TiedWeights(), (rows,)),
            "keyword and nested inputs": Case(
                NestedInputs(), ([rows, torch.randn(2, 4)], 1.5), {"table": table, "flip": True}
            ),
            "several outputs": Case(SeveralOutputs(), (rows,)),
        }


CASES = make_cases()
# These are also brought already quantized.
BROUGHT = ("inverted residual", "buffers", "state", "several outputs")


def compile_directly(case, quantized):
    """Gives the program, and the exported module that it was lowered from."""
    module = copy.deepcopy(case.module).eval()
    exported = torch.export.export(module, case.args, case.kwargs)
    partitioner = TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))
    if quantized:
        spec = EthosUCompileSpec(case.npu)
        quantizer, partitioner = EthosUQuantizer(spec), EthosUPartitioner(spec)
        quantizer.set_global(get_symmetric_quantization_config())
        prepared = prepare_pt2e(exported.module(check_guards=False), quantizer)
        state = copy.deepcopy(dict(prepared.named_buffers(recurse=False)))
        for args, kwargs in case.samples:
            prepared(*args, **kwargs)
        for name, values in state.items():
            prepared.get_buffer(name).copy_(values)
        exported = torch.export.export(convert_pt2e(prepared), case.args, case.kwargs)
    edge = to_edge_transform_and_lower(
        exported,
        partitioner=[partitioner],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    passes = [InitializedMutableBufferPass(list(exported.graph_signature.buffers))]
    return edge.to_executorch(ExecutorchBackendConfig(passes=passes)), exported


def submit(client, module, case, **fields):
    job, blobs = capture(module, case.args, kwargs=case.kwargs, **fields)
    for data in blobs.values():
        client.upload(data)
    return client.submit(job)


def partition(program):
    """What runs in which order: each kernel by name, and each delegate with its arity."""
    loaded = reading.load(program)
    return [
        loaded.kernel(step) if hasattr(step, "op_index") else len(getattr(step, "args", ()))
        for step in loaded.instructions
    ]


def outputs(client, record):
    names = sorted(name for name in record.result.artifacts if name.startswith("output"))
    assert names, record.result.message
    return [client.artifact(record, name) for name in names]


@pytest.fixture(scope="module", autouse=True)
def quick_exports():
    with shortcuts.apply():
        yield


@pytest.mark.parametrize("quantized", [False, True], ids=["float", "quantized"])
@pytest.mark.parametrize("name", CASES)
def test_capture_gives_the_partition_and_bits_of_a_direct_compile(client, name, quantized):
    case = CASES[name]
    fields = {"target": case.npu if quantized else "TOSA-1.0+FP", "expect": {"delegates": "any"}}
    samples = case.samples if case.kwargs else [args for args, _ in case.samples]
    quantize = quantized and {"calibration": samples}
    queued = submit(client, case.module.eval(), case, quantize=quantize, **fields)
    own, exported = compile_directly(case, quantized)
    as_it_is = [submit(client, exported, case, **fields)] if quantized and name in BROUGHT else []
    direct = client.wait(submit(client, own, case, **fields))

    for captured in map(client.wait, [queued, *as_it_is]):
        # A job that has the model gives its state too, after what it returns.
        got = outputs(client, captured)[: sum(not o.writes for o in captured.result.outputs)]
        assert captured.result.delegation.count > 0
        assert partition(client.artifact(captured, "program.pte")) == partition(own.buffer)
        assert got == outputs(client, direct)
        assert captured.result.cause != "mismatch", captured.result.message


def test_a_fault_that_depends_on_how_a_buffer_is_held_is_found(client):
    """ExecuTorch 1.5.1 cannot lower a scalar buffer that is not persistent."""
    case = Case(ScalarBuffer(persistent=False), (torch.tensor([1.0, -2.0]),))
    with pytest.raises(Exception, match="Non-persistent buffer"):
        compile_directly(case, quantized=False)
    with pytest.raises(oprig.CheckFailed, match=r"(?s)fail/compile.*Non-persistent buffer"):
        client.check(case.module, case.args, target="tosa")
    assert client.check(ScalarBuffer(persistent=True), case.args, target="tosa").verdict == "pass"
