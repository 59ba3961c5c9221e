"""`program` jobs: what only a user's own export can make, and what no export would."""

import random

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch._higher_order_ops.map import map as torch_map

from oprig import InvalidRequest
from tests.jobs import COSH, FILL, normal
from tests.serving import outcome, run_all


class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x + x, lambda x: x.abs(), [x])


class Counting(torch.nn.Module):
    def forward(self, x):
        return torch.while_loop(lambda x: x.sum() < 20, lambda x: (x + x,), (x,))[0]


class Mapping(torch.nn.Module):
    def forward(self, x):
        return torch_map(lambda row: row.cumsum(0), x)


class Flattening(torch.nn.Module):
    def forward(self, x):
        return (x + 1).reshape(x.shape[0] * 2) * 2


def lowered(module, example, *partitioners, **export):
    config = EdgeCompileConfig(_check_ir_validity=False)
    exported = torch.export.export(module, (example,), **export)
    edge = to_edge_transform_and_lower(
        exported, partitioner=list(partitioners), compile_config=config
    )
    return edge.to_executorch().buffer


def job_for(client, pte, module, x, target, **more):
    return {
        "program": {"blob": client.upload(pte)},
        "inputs": [{"data": x.tolist()}],
        "target": target,
        "runner": "numpy",
        "expect": {"delegates": "any", "outputs": [{"data": module(x).tolist()}]},
        **more,
    }


X = torch.tensor([[1.0, 2.0], [0.5, -1.0]])


def test_control_flow_and_changing_shapes_run(client):
    def tosa():
        return TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP+cf"))

    rows = {"dynamic_shapes": ({0: torch.export.Dim("rows", max=8)},)}
    programs = {
        "host cond": (Branching(), lowered(Branching(), X), "portable", [X, -X]),
        "delegated cond": (Branching(), lowered(Branching(), X, tosa()), "tosa", [X, -X]),
        "delegated while": (Counting(), lowered(Counting(), X, tosa()), "tosa", [X, 3 * X]),
        "host map": (Mapping(), lowered(Mapping(), X), "portable", [X]),
        "bounded": (
            Flattening(),
            lowered(Flattening(), X, **rows),
            "portable",
            [X, X.repeat(3, 1)],
        ),
    }
    jobs = {
        f"{name} {number}": job_for(client, pte, module, x, target)
        for name, (module, pte, target, inputs) in programs.items()
        for number, x in enumerate(inputs)
    }
    records = run_all(client, jobs)
    assert {n: r.result.message for n, r in records.items() if outcome(r) != "pass"} == {}
    assert records["delegated while 0"].result.executed == "tosa"


def test_both_branches_run_on_the_u85(client):
    spec = EthosUCompileSpec("ethos-u85-128", memory_mode="Dedicated_Sram_384KB")
    quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
    module = torch.export.export(Branching(), (X,)).module(check_guards=False)
    quantized = quantizer._quantize_with_submodules(module, [(X,), (-X,)])
    pte = lowered(quantized, X, EthosUPartitioner(spec))
    jobs = {str(sign): job_for(client, pte, quantized, sign * X, "u85") for sign in (1, -1)}
    for record in run_all(client, jobs).values():
        assert (outcome(record), record.result.executed) == ("pass", "command_stream")


@pytest.fixture(scope="module")
def compiled(client):
    """The program of a job that passed, as a job of its own."""
    record = client.run(COSH)
    pte = client.artifact(record, "program.pte")
    return (
        record,
        pte,
        {"program": {"blob": client.upload(pte)}, "inputs": COSH["inputs"], "target": "u55"},
    )


def test_a_program_gives_the_bits_that_its_job_gave(client, compiled):
    first, _, job = compiled
    result = client.run(job).result
    assert result.artifacts["output0.npy"] == first.result.artifacts["output0.npy"]
    assert result.outputs[0].scale == first.result.outputs[0].scale
    assert result.outputs[0].passed is None
    assert "no number was checked" in result.message


@pytest.mark.parametrize(
    ("change", "wanted", "said"),
    [
        ({"target": "u85"}, "error/invalid_job", "compiled for ethos-u55-128"),
        ({"target": "tosa"}, "error/invalid_job", "EthosUBackend"),
        ({"inputs": [normal(10, 10)] * 2}, "error/invalid_job", "takes 1 tensors"),
        ({"inputs": [normal(100)]}, "error/invalid_job", "float32[10, 10]"),
        ({"runner": "tosa"}, "error/no_runner", "no longer holds its TOSA graph"),
        ({"expect": {"outputs": [{"shape": [10, 10], "fill": 0}]}}, "fail/mismatch", "100 of 100"),
    ],
)
def test_a_job_that_does_not_fit_its_program(client, compiled, change, wanted, said):
    record = client.run(compiled[2] | change)
    assert outcome(record) == wanted
    assert said in record.result.message


def test_a_corrupt_program_costs_only_its_own_job(client, compiled):
    _, pte, job = compiled
    rng = random.Random(0)
    damaged = [b"not a program", *(pte[: rng.randrange(len(pte) - 64)] for _ in range(10))]
    jobs = {str(n): job | {"program": {"blob": client.upload(d)}} for n, d in enumerate(damaged)}
    assert {outcome(record) for record in run_all(client, jobs).values()} == {"fail/run"}
    with pytest.raises(InvalidRequest, match="the file is empty"):
        client.run(job | {"program": {"blob": client.upload(b"")}})
    assert outcome(client.run(FILL)) == "pass"
