"""A rewrite computes what its layer does, or is refused."""

import random

import pytest
import torch

from oprig import InvalidRequest, Job
from oprig.job.limits import Limits
from oprig_workers.frontends.pytorch.model import build_and_run_eager, export
from oprig_workers.messages.stop import Stop
from oprig_workers.tensors.job_data import load_job_data
from tests.jobs import normal, op, step, weight


def both_forms(fields, rewrite, folder):
    """Returns the module that would be compiled, with its inputs, once it has proved right."""
    job = Job.parse(fields | {"rewrites": {"op": rewrite}})
    data = load_job_data(job, folder)
    model, want = build_and_run_eager(job.plan, data, Limits())
    got = model(*map(torch.tensor, data.inputs))
    torch.testing.assert_close(got, tuple(map(torch.tensor, want)), atol=1e-5, rtol=1e-5)
    return model, data.inputs


@pytest.mark.parametrize("seed", range(24))
def test_a_split_pool_gives_the_same_with_small_strides(seed, tmp_path):
    rng = random.Random(seed)
    kind, axes = rng.choice(["avg", "max", "adaptive_avg"]), rng.choice([1, 2, 2])
    windows = [rng.choice([1, 4, 5, 7, 12, 14, 16, 25, 300]) for _ in range(axes)]
    counts = [rng.choice([1, 1, 2, 3]) for _ in range(axes)]
    spare = 0 if kind == "adaptive_avg" else rng.randrange(min(windows))
    x = normal(
        1, 2, *(window * count + spare for window, count in zip(windows, counts, strict=True))
    )
    fields = op(f"{kind}_pool{axes}d", x, counts if kind == "adaptive_avg" else windows)
    program = export(*both_forms(fields, "split_pool", tmp_path))
    for node in program.graph.nodes:
        if "pool" in str(node.target):
            assert max(node.args[2]) <= 3
            assert max(node.args[1]) < 256


@pytest.mark.parametrize("more", [[[4, 4]], [[5, 5], [1, 1]], [[5, 5], [0, 0], True]])
def test_windows_that_overlap_or_are_padded_are_refused(more, tmp_path):
    with pytest.raises(Stop, match="split_pool cannot be applied"):
        both_forms(op("avg_pool2d", normal(1, 2, 13, 13), [5, 5], *more), "split_pool", tmp_path)


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    ("cell", "gates"), [("gru", 3), ("lstm", 4), ("rnn_tanh", 1), ("rnn_relu", 1)]
)
def test_a_plain_cell_gives_the_same(cell, gates, biased, tmp_path):
    state = [normal(2, 3), normal(2, 3)] if cell == "lstm" else normal(2, 3)
    biases = [weight(3 * gates), weight(3 * gates)] if biased else []
    fields = op(
        f"{cell}_cell", normal(2, 5), state, weight(3 * gates, 5), weight(3 * gates, 3), *biases
    )
    program = export(*both_forms(fields, "plain_cell", tmp_path))
    assert "_cell" not in str([node.target for node in program.graph.nodes])


@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (3, 5)])
@pytest.mark.parametrize("rewrite", ["pool_after", "pool_before", "as_hardtanh"])
def test_the_other_rewrites_change_no_value(rewrite, shape, tmp_path):
    both_forms(op("relu6", {"shape": list(shape), "uniform": [-9, 9]}), rewrite, tmp_path)


@pytest.mark.parametrize(
    ("rewrites", "said"),
    [
        ({"a": "split_pol"}, "split_pool"),
        ({"b": "pool_after"}, "unknown layer"),
        ({"a": "split_pool"}, "is for avg_pool1d"),
        ({"a": "nhwc"}, "is for an output"),
        ({"a": "drop_transposes"}, "is for a .tflite"),
    ],
)
def test_a_rewrite_that_fits_nothing_is_refused(rewrites, said):
    graph = [step("a", "abs", "$0"), step("y", "neg", "$a")]
    with pytest.raises(InvalidRequest, match=said):
        Job.parse({"graph": graph, "inputs": [normal(2)], "target": "u55", "rewrites": rewrites})
