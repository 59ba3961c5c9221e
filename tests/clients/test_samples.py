"""Data sets as people bring them become one and the same job. Nothing is sent."""

import itertools
import json

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from oprig import CaptureError, InvalidRequest, Job, SuiteError, load_suite
from oprig.capture import Captured, capture
from oprig.client.assertions import require_reference
from oprig.job.limits import Limits

X = torch.arange(7 * 2 * 3 * 3.0).reshape(7, 2, 3, 3)
Y = torch.tensor([0, 1, 2, 2, 1, 0, 1])
NET = nn.Sequential(nn.Conv2d(2, 1, 1), nn.Flatten(), nn.Linear(9, 3)).eval()
PAIRS = TensorDataset(X, Y)


class Two(nn.Module):
    def forward(self, a, b):
        return (a - b).flatten(1)


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(NET, (X[:1],))


@pytest.fixture(scope="module")
def pte(exported):
    return to_edge(exported).to_executorch().buffer


def values(captured, tensor):
    data = np.frombuffer(captured.blobs[tensor.blob], tensor.dtype)
    return data.reshape(tensor.shape).tolist()


def data_set(captured):
    samples = captured.job.samples
    stacks = [values(captured, tensor) for tensor in samples.inputs]
    return stacks, samples.classes and values(captured, samples.classes)


WANTED = [X[:, None].tolist()], Y.tolist()
WITH_CLASSES = {
    "ragged loader": lambda: DataLoader(PAIRS, batch_size=3),
    "loader of ones": lambda: DataLoader(PAIRS),
    "data set": lambda: PAIRS,
    "pairs": lambda: zip(X.split(1), Y.tolist(), strict=True),
}
ALONE = {
    "tensor": lambda: X,
    "new axis": lambda: X[:, None],
    "float64": lambda: X.double().numpy(),
    "channels last": lambda: X.contiguous(memory_format=torch.channels_last),
    "split": lambda: X.split(1),
    "rows": lambda: list(X),
    "generator": lambda: ((x,) for x in X.split(1)),
    "notation": lambda: {"inputs": [X]},
}


@pytest.mark.parametrize("form", [*WITH_CLASSES, *ALONE])
def test_each_form_gives_the_same_samples(form, exported, pte):
    make, classes = (ALONE[form], Y) if form in ALONE else (WITH_CLASSES[form], None)
    for model, x in [(exported, X[1:2]), (pte, X[1:2]), (pte, None), (NET, None)]:
        captured = capture(model, x, samples=make(), classes=classes, target="u55")
        assert data_set(captured) == WANTED
        assert values(captured, captured.job.inputs[0]) == (X[:1] if x is None else x).tolist()


@pytest.mark.parametrize("form", sorted({*WITH_CLASSES, *ALONE} - {"notation"}))
def test_calibration_takes_the_same_forms(form, exported):
    quantize = {"calibration": (ALONE | WITH_CLASSES)[form]()}
    captured = capture(exported, quantize=quantize, target="u55")
    got = [values(captured, tensor) for (tensor,) in captured.job.quantize.calibration]
    assert [got] == WANTED[0]


@pytest.mark.parametrize(
    "classes", [Y.tolist(), list(Y), Y.int(), Y.double().numpy(), Y.numpy().astype("u1")]
)
def test_classes_are_read_as_they_are_meant(classes, exported):
    assert data_set(capture(exported, samples=X, classes=classes, target="u55")) == WANTED


def test_several_inputs_come_as_columns_keywords_or_batches():
    loader = DataLoader(TensorDataset(X, -X, Y), batch_size=4)
    nested = [((a, b), y) for a, b, y in loader]
    wanted = [X[:, None].tolist(), (-X)[:, None].tolist()], Y.tolist()
    for samples, classes in [((X, -X), Y), ({"b": -X, "a": X}, Y), (loader, None), (nested, None)]:
        captured = capture(Two(), samples=samples, classes=classes, target="u55")
        stacks, found = data_set(captured)
        assert (stacks[::-1] if isinstance(samples, dict) else stacks, found) == wanted


def test_a_larger_batch_is_filled_across_the_loaders_own():
    loader = DataLoader(TensorDataset(X[:6], Y[:6]), batch_size=3)
    captured = capture(NET, X[:2], samples=loader, ordered=True, target="u55")
    assert data_set(captured) == ([X[:6].reshape(3, 2, 2, 3, 3).tolist()], [[0, 1], [2, 2], [1, 0]])
    assert captured.job.is_ordered
    with pytest.raises(
        CaptureError, match="batch 2 leaves 1 over, as the model takes a batch of 2"
    ):
        capture(NET, X[:2], samples=DataLoader(PAIRS, batch_size=3), target="u55")


def test_a_stack_of_batches_of_one_keeps_the_models_axes():
    job = capture(nn.Softmax(1), samples=torch.rand(5, 1, 4), target="u55").job
    assert job.inputs[0].shape == [1, 4]


def test_a_tensor_that_is_filled_again_loses_no_sample(exported):
    def refilled(x=X[:1].clone(), y=Y[:1].clone()):  # noqa: B008
        for sample, right in PAIRS:
            yield x.copy_(sample), y.copy_(right)

    assert data_set(capture(exported, samples=refilled(), target="u55")) == WANTED


@pytest.mark.parametrize(
    ("samples", "classes", "cause"),
    [
        (X, Y[:5], "5 classes for 7 samples"),
        (X, itertools.count(), "more than 7 classes for 7 samples"),
        (X, nn.functional.one_hot(Y).float(), r"one-hot.*argmax"),
        (X, Y + 0.5, "integers, not float32 such as 0.5"),
        (X, Y.float(), "integers, not float32"),
        (X, ["cat"] * 7, "integers, not 'cat'"),
        (X[:, :1], Y, r"\[7, 1, 3, 3\] is no stack.*\[1, 2, 3, 3\]"),
        ([X[:1], X[:1, :, :2]], None, r"sample 1: the shape \[1, 2, 2, 3\]"),
        (X.int(), Y, "the dtype is int32, but input is float32"),
        (X[:0], None, "no samples"),
        ([], None, "no samples"),
        ([(X[:1], X[:1], Y[:1])], None, r"sample 0: .*takes \(input"),
        ([(X[:1], 0), X[:1]], None, "1 classes for 2 samples"),
        ("pictures", None, "expected a stacked tensor"),
        (None, Y, "classes: this needs `samples`"),
    ],
)
def test_a_misfit_names_its_cause(samples, classes, cause, exported):
    with pytest.raises((CaptureError, InvalidRequest), match=cause):
        capture(exported, samples=samples, classes=classes, target="u55")


@pytest.mark.parametrize("limit", ["max_samples", "max_tensor_elements"])
def test_an_endless_iterable_is_refused_at_its_limit(limit, exported, monkeypatch):
    monkeypatch.setenv(f"OPRIG_{limit.upper()}", "50")
    endless = itertools.repeat(X[:1])
    for fields in ({"samples": endless}, {"quantize": {"calibration": endless}}):
        with pytest.raises(CaptureError, match=f"the limit {limit} is 50"):
            capture(exported, target="u55", **fields)


def test_a_job_is_held_to_the_count_too():
    job = {"op": "neg", "inputs": [{"data": [1]}], "target": "u55"}
    with pytest.raises(InvalidRequest, match="samples: too many samples"):
        Limits().parse_job(job | {"samples": {"inputs": [{"shape": [100_001, 1], "fill": 0}]}})
    written = {"inputs": [{"data": [[1], [2]]}], "classes": {"data": [0, 1]}}
    assert Job.parse(job | {"samples": written}).samples.count == 2


def test_a_program_needs_classes_to_be_checked(pte):
    require_reference(*capture(pte, samples=PAIRS, target="u55"))
    with pytest.raises(InvalidRequest, match="needs the right classes"):
        require_reference(*capture(pte, samples=X, target="u55"))


def test_a_suite_reads_its_samples_from_files(tmp_path, exported, pte):
    torch.export.save(exported, tmp_path / "net.pt2")
    (tmp_path / "net.pte").write_bytes(pte)
    np.save(tmp_path / "x.npy", X[:, None].double())
    np.save(tmp_path / "y.npy", Y.double())
    np.savez(tmp_path / "all.npz", x=X[:, None], y=Y)
    ways = [
        {"inputs": [{"file": "x.npy"}], "classes": {"file": "y.npy"}},
        {"inputs": "x.npy", "classes": "y.npy"},
        {"inputs": ["all.npz:x"], "classes": "all.npz:y"},
    ]
    op = {"op": "neg", "inputs": [{"shape": [1, 2, 3, 3], "fill": 0}]}
    subjects = op, {"model": "net.pt2"}, {"model": "net.pte"}
    jobs = [subject | {"samples": way, "target": "u55"} for subject in subjects for way in ways]
    (path := tmp_path / "suite.json").write_text(json.dumps(jobs))
    suite = load_suite(path)
    loaded = [Captured(job, suite.blobs) for _, job in suite.run.expand(Limits())]
    assert list(map(data_set, loaded)) == [WANTED] * 9

    np.save(tmp_path / "y.npy", Y[:6])
    with pytest.raises(SuiteError, match=r"there are 6 classes for 7 samples"):
        load_suite(path)
