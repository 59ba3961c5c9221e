"""A fault at each stage, under each kind of output that could hide it."""

import importlib

import numpy as np
import pytest
import torch
from executorch.backends.arm.quantizer import EthosUQuantizer

from oprig_simulators import Fault, ethosu
from oprig_workers.frontends.pytorch import lowering, quantizing
from oprig_workers.internals import shortcuts
from oprig_workers.pipeline.tracing import Tracer
from oprig_workers.targets import ethos_u
from tests.jobs import COSH, step
from tests.workers.in_process import result_of

aten = torch.ops.aten
VARIED = [{"shape": [4, 8], "uniform": [1, 2]}, {"shape": [4, 8], "uniform": [0.5, 1]}]
SAME = [{"shape": [4, 8], "fill": 1.5}, {"shape": [4, 8], "fill": 0.75}]


def job(*ending, inputs=VARIED, outputs=("$y",)):
    """Every fault turns the sum into a difference, or does as much harm."""
    graph = [step("s", "add", "$0", "$1"), *ending]
    return {"graph": graph, "inputs": inputs, "outputs": [*outputs], "target": "ethos-u85"}


JOBS = {
    "tiny": job(step("y", "mul", "$s", 2e-4)),
    "huge": job(step("y", "mul", "$s", 1e12)),
    "constant": job(step("y", "mul", "$s", 2.0), inputs=SAME),
    "all true": job(step("y", "gt", "$s", 1.49)),
    "all false": job(step("y", "lt", "$s", 1.49)),
    "beside an empty one": job(step("y", "mul", "$s", 2.0), outputs=["$2", "$y"])
    | {"inputs": [*VARIED, {"shape": [0, 8], "fill": 0, "dtype": "int32"}]},
}


def spoil(module):
    for node in module.graph.find_nodes(op="call_function", target=aten.add.Tensor):
        node.target = aten.sub.Tensor
    module.recompile()
    return module


def after(patch, owner, name, change):
    own = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: change(own(*args, **kwargs)))


def in_rewriting(patch, fields):
    after(patch, EthosUQuantizer, "transform_for_annotation", spoil)


def in_quantizing(patch, fields):
    after(patch, quantizing, "convert_pt2e", spoil)


def in_lowering(patch, fields):
    lower = lowering.to_edge_transform_and_lower

    def spoiled(exported, **options):
        spoil(exported.graph_module)
        return lower(exported, **options)

    patch.setattr(lowering, "to_edge_transform_and_lower", spoiled)


def in_vela(patch, fields):
    """Vela compiles the graph that a faulty lowering gave, in place of the right one."""
    backend = importlib.import_module("executorch.backends.arm.ethosu.backend")
    compile_, graphs = backend.vela_compile, []

    def recording(tosa, *args, **kwargs):
        graphs.append(tosa)
        return compile_(graphs[0], *args, **kwargs)

    patch.setattr(backend, "vela_compile", recording)
    with patch.context() as first:
        in_lowering(first, fields)
        result_of(fields | {"runner": "none"})


def in_running(patch, fields):
    def flipped(outputs):
        bit = np.uint8(1 if fields["graph"][-1]["op"] in ("gt", "lt") else 0x20)
        return [np.concatenate([output[:-1], output[-1:] ^ bit]) for output in outputs]

    after(patch, ethosu.Session, "run", flipped)


STAGES = {
    "rewrite": (in_rewriting, "mismatch", "lowering"),
    "quantization": (in_quantizing, "quantization", None),
    "lowering": (in_lowering, "mismatch", "lowering"),
    "vela": (in_vela, "mismatch", "after_lowering"),
    "run": (in_running, "mismatch", "after_lowering"),
}


@pytest.fixture(scope="module", autouse=True)
def _quickly():
    with shortcuts.apply():
        yield


@pytest.mark.parametrize("kind", JOBS)
def test_without_a_fault_it_passes(kind):
    result = result_of(JOBS[kind])
    assert (result.verdict, result.executed) == ("pass", "command_stream"), result.message


@pytest.mark.parametrize("kind", JOBS)
@pytest.mark.parametrize("stage", STAGES)
def test_a_planted_fault_is_caught_and_placed(monkeypatch, stage, kind):
    plant, cause, blame = STAGES[stage]
    plant(monkeypatch, JOBS[kind])
    result = result_of(JOBS[kind])
    assert (result.verdict, result.cause, result.blame) == ("fail", cause, blame), result.message
    assert any(output.rewritten for output in result.outputs) == (stage == "rewrite")


@pytest.mark.parametrize("stage", ["rewrite", "quantization", "lowering"])
def test_an_output_that_should_be_empty_and_is_not(monkeypatch, stage):
    def lengthen(module):
        for node in module.graph.find_nodes(op="call_function", target=aten.slice.Tensor):
            node.args = (*node.args[:3], 1)
        module.recompile()
        return module

    empty = job(step("y", "slice", "$s", 0, 0, 0)) | {"expect": {"delegates": "any"}}
    monkeypatch.setitem(globals(), "spoil", lengthen)
    STAGES[stage][0](monkeypatch, empty)
    result = result_of(empty)
    assert result.verdict == "fail"
    assert "[0, 8]" in result.message


@pytest.mark.parametrize(
    ("owner", "name"), [(ethos_u, "estimates"), (lowering, "_op_name"), (quantizing, "_wider")]
)
def test_a_bug_of_ours_while_compiling_is_no_verdict_on_the_compiler(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, None)
    result = result_of(COSH | {"xfail": "any failure"})
    assert (result.verdict, result.cause) == ("error", "internal")


@pytest.mark.parametrize("job", [JOBS["huge"], COSH])
def test_a_steady_step_on_the_device_is_a_mismatch(monkeypatch, job):
    def raised(outputs):
        return [(output.view(np.int8).clip(max=126) + 1).view(np.uint8) for output in outputs]

    after(monkeypatch, ethosu.Session, "run", raised)
    result = result_of(job)
    assert (result.cause, result.blame) == ("mismatch", "after_lowering")
    assert "off by a steady +1 LSB" in result.message


@pytest.mark.parametrize("tolerance", [{}, {"qtol": 8}])
def test_one_step_in_one_value_after_vela_is_a_mismatch(monkeypatch, tolerance):
    def nudged(outputs):
        return [np.concatenate([output[:1] ^ np.uint8(1), output[1:]]) for output in outputs]

    after(monkeypatch, ethosu.Session, "run", nudged)
    result = result_of(COSH | {"tolerance": tolerance})
    assert [finding.kind for finding in result.findings] == ["back_end"]
    assert (result.cause, result.blame) == ("mismatch", "after_lowering")
    assert (result.outputs[0].mismatches, result.outputs[0].max_error_steps) == (1, 1)


def test_a_tosa_graph_that_faults_fails_though_the_device_is_right(monkeypatch):
    def faulting(*arguments):
        raise Fault("RESCALE overflows")

    monkeypatch.setattr(Tracer, "trace", faulting)
    result = result_of(COSH)
    assert (result.verdict, result.cause) == ("fail", "run")
    assert "the TOSA graph breaks the specification: RESCALE overflows" in result.message
