"""A sample gets the same figures in a group, or on another worker, as it gets alone."""

import numpy as np
import pytest
import torch
from torch import nn

from oprig.capture import capture
from oprig_workers.frontends.pte import kernel_call
from oprig_workers.frontends.pte.replay import Replay
from oprig_workers.frontends.pytorch.each import Each
from oprig_workers.frontends.pytorch.group_calls import call_for_group
from oprig_workers.pipeline import sample_source
from oprig_workers.pipeline.sample_collector import SampleCollector
from oprig_workers.pipeline.sample_source import SampleSource
from oprig_workers.pipeline.shares import pack_share, unpack_share
from oprig_workers.programs import groups
from tests.jobs import NEG_OF_RELU, normal, op, step
from tests.workers.in_process import result_of
from tools.benchmarks.streams import keyword_spotting
from tools.sweeps.models.zoo import conv, excite, head, skip

COUNT = 7


def with_a_blank(*shape):
    """A blank sample rounds nothing, and so takes another way through the layer-wise check."""
    samples = np.random.default_rng(0).normal(size=(COUNT, *shape)).astype(np.float32)
    samples[3] = 0
    return samples


def of_module(make, shape, **fields):
    torch.manual_seed(0)
    job, blobs = capture(make().eval(), samples=with_a_blank(*shape), **fields)
    return job.to_json(), blobs


def network():
    blocks = conv(3, 8), skip(conv(8, 8, groups=8, act=nn.Hardswish)), excite(8, nn.Sigmoid)
    return nn.Sequential(*blocks, head(8))


def of_graph(*steps, **fields):
    samples = {"inputs": [{"data": with_a_blank(2, 6).tolist()}]}
    return {"graph": [*steps], "inputs": [normal(2, 6)], "samples": samples} | fields, {}


def of_tflite():
    samples = np.random.default_rng(0).integers(-128, 128, (COUNT, 49, 10, 1), np.int8)
    job, blobs = capture(keyword_spotting(), samples=samples, target="u55")
    return job.to_json(), blobs


SOME_WRONG = [[-1, -2, -3, -4], [-2] * 4, [-1, 3, -1, 2], [-5] * 4, [4] * 4, [-1] * 4]
FED_BACK = {
    "graph": [step("a", "add", "$0", "$1"), step("y", "tanh", "$a")],
    "inputs": [normal(1, 4), {"shape": [1, 4], "fill": 0}],
    "samples": {"inputs": [normal(COUNT, 4)], "feedback": {1: 0}},
    "target": "u55",
}
JOBS = {
    "int8": lambda: of_module(network, (3, 8, 8), target="u55"),
    "16 bits": lambda: of_module(network, (3, 8, 8), target="u85", quantize="16a8w"),
    "a kernel between two delegates": lambda: of_graph(
        step("a", "tanh", "$0"),
        step("b", "sigmoid", "$a"),
        step("y", "abs", "$b"),
        target="u55",
        quantize={"layers": {"b": False}},
    ),
    "a decision": lambda: of_graph(
        step("a", "tanh", "$0"), step("y", "gt", "$a", 0.1), target="u85"
    ),
    "floats": lambda: of_graph(step("y", "softmax", "$0", 1), target="tosa"),
    # Only the slow measure of its rounding lets this pass.
    "a sum that cancels": lambda: of_graph(
        step("a", "mul", "$0", 1e4),
        step("b", "add", "$a", "$0"),
        step("m", "mean.dim", "$b", [1], True),
        step("c", "sub", "$b", "$m"),
        step("y", "sum.dim_IntList", "$c", [1]),
        target="tosa",
    ),
    "some wrong": lambda: (NEG_OF_RELU | {"samples": {"inputs": [{"data": SOME_WRONG}]}}, {}),
    "a state that is fed back": lambda: (FED_BACK, {}),
    "tflite": of_tflite,
}


def everything_about_each_sample(monkeypatch, cache_folder, fields, blobs):
    seen, collect = [], SampleCollector.samples

    def noting(collector, runs):
        for sample in (samples := collect(collector, runs)):
            arrays = [*sample.got, *(sample.lowered or ())]
            for one in sample.answers.references:
                arrays += [one.original, one.plain, *one.layerwise]
                arrays += [one.quantized.rewritten, one.quantized.adjusted] if one.quantized else []
            seen.append(([x.tobytes() for x in arrays if x is not None], sample.answers.layers))
        return samples

    with monkeypatch.context() as patch:
        patch.setattr(SampleCollector, "samples", noting)
        patch.setattr(sample_source, "BATCH_S", 1000)
        result = result_of(
            fields | {"layers": True, "expect": {"delegates": "any"}}, blobs, None, cache_folder
        )
    return seen, result.model_dump(exclude={"timings", "cached"})


@pytest.mark.parametrize("name", JOBS)
def test_a_group_changes_no_bit(monkeypatch, tmp_path, name):
    job = JOBS[name]()
    together, result = everything_about_each_sample(monkeypatch, tmp_path, *job)
    monkeypatch.setattr(groups, "MOST_SAMPLES", 1)
    assert (together, result) == everything_about_each_sample(monkeypatch, tmp_path, *job)
    assert len(together) == result["samples"]["count"]
    assert result["samples"]["failed"] == (2 if name == "some wrong" else 0)


@pytest.mark.parametrize("name", [*JOBS][2:])
def test_a_share_changes_no_bit(monkeypatch, tmp_path, name):
    job, collect = JOBS[name](), SampleSource._collect

    def from_another_worker(source, runs, judged):
        packed = pack_share(collect(source, runs, judged), 0)
        return unpack_share(packed, [inputs for inputs, _ in runs], source.collector)[0]

    _, own = everything_about_each_sample(monkeypatch, tmp_path, *job)
    monkeypatch.setattr(SampleSource, "_collect", from_another_worker)
    assert everything_about_each_sample(monkeypatch, tmp_path, *job)[1] == own


def test_later_samples_are_not_interpreted(monkeypatch):
    interpreted, interpret = [], Replay._interpret
    monkeypatch.setattr(Replay, "_interpret", lambda *a: interpreted.append(1) or interpret(*a))
    job = op("tanh", normal(4), target="u55", samples={"inputs": [normal(20, 4)]})
    assert result_of(job).verdict == "pass"
    # The runner and the tracer each take the first sample alone.
    assert len(interpreted) == 2


def test_a_fault_in_a_group_names_its_sample():
    rows = [[5, 6], [1, 2], [3, 4], [2**31 - 1, 1], [7, 8]]
    ones = {"data": [1, 1], "dtype": "int32"}
    samples = {"inputs": [{"data": rows, "dtype": "int32"}]}
    result = result_of(op("add", ones, ones | {"constant": True}, quantize=True, samples=samples))
    assert (result.cause, result.samples.count) == ("run", 3)
    assert result.message.startswith("in sample 3, TOSA ADD")


def test_a_kernel_that_leaves_an_element_unwritten_for_a_later_sample(monkeypatch):
    prepare = kernel_call._prepare

    def forgetful(kernel, arguments):
        perform, source, sink = prepare(kernel, arguments), arguments[0], arguments[-1]

        def skipping():
            skips, before = source.array.flat[0] == 3, sink.raw[0]
            perform()
            sink.raw[0] = before if skips else sink.raw[0]

        return skipping if "::quantize_per_tensor" in kernel else perform

    monkeypatch.setattr(kernel_call, "_prepare", forgetful)
    samples = {"inputs": [{"data": [[n, 1] for n in range(6)]}]}
    result = result_of(op("abs", normal(2), target="u55", samples=samples))
    assert result.cause == "run"
    assert result.message.startswith("in sample 3, ")
    assert "leaves 1 of 2 elements" in result.message


@pytest.mark.parametrize(
    ("shape", "kernel", "layout"),
    [
        ((1, 8, 9, 5), (8, 1, 3, 3), torch.contiguous_format),
        ((1, 8, 9, 5), (8, 8, 1, 1), torch.contiguous_format),
        ((2, 8, 9, 5), (4, 8, 3, 3), torch.channels_last),
        ((1, 8, 9, 5), (4, 8, 3, 3), torch.contiguous_format),
        ((8, 9, 5), (4, 8, 5, 5), torch.contiguous_format),
    ],
)
def test_a_convolution_has_the_bits_and_strides_of_each_sample_alone(shape, kernel, layout):
    torch.manual_seed(0)
    samples = [torch.randn(shape).contiguous(memory_format=layout) for _ in range(5)]
    rest = [torch.randn(kernel), None, [1, 1], [0, 0], [1, 1], 8 // kernel[1]]
    function = torch.ops.aten.conv2d.default
    together = call_for_group(5, function, [Each(samples), *rest], {}).values
    for got, want in zip(together, (function(x, *rest) for x in samples), strict=True):
        assert torch.equal(got, want)
        assert got.stride() == want.stride()
