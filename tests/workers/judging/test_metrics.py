"""Each metric against scikit-learn's, and answers that do not fit."""

import io

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics
from torch import nn

from oprig import CaptureError, CheckFailed, InvalidRequest
from oprig.capture import capture
from oprig.job.schema import Job
from oprig.rules.differences import figure_diffs
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.reference import Reference, Sample, SampleReferences
from tests.workers import tflite_models

N = 60


def measured(metric, outputs, answers):
    ones = {"shape": [N, 1], "fill": 1}
    samples = {"inputs": [ones], "classes": ones, "metric": metric}
    job = {"op": "abs", "inputs": [{"data": [1]}], "target": "tosa", "samples": samples}
    quality = Quality(Job.parse(job), answers)
    fed = [np.zeros((outputs.shape[1], 99))]
    quality.add([Sample(fed, [one], SampleReferences([Reference(one)])) for one in outputs])
    assert quality.accuracy.float == quality.accuracy.device
    return quality.accuracy.device


def cases(rng):
    """Scores have few levels, so that there are ties, as on a device."""

    def scores(*shape):
        return rng.integers(-6, 7, (N, *shape)).astype(np.float32) / 2

    def classes(count, *shape):
        return rng.permutation(np.arange(N * int(np.prod(shape))) % count).reshape(N, *shape)

    s, y = scores(1, 9), classes(9)
    yield "accuracy", s, y, metrics.accuracy_score(y, s[:, 0].argmax(1))
    yield "top5", s, y, metrics.top_k_accuracy_score(y, s[:, 0], k=5)
    s = rng.normal(size=(N, 1, 9))
    yield "auc", s, y, metrics.roc_auc_score(y, softmax(s[:, 0], 1), multi_class="ovr")
    p = softmax(s, 2)
    yield "auc", p, y, metrics.roc_auc_score(y, p[:, 0], multi_class="ovr")
    s, y = scores(1, 2), classes(2)
    yield "auc", s, y, metrics.roc_auc_score(y, s[:, 0, 1] - s[:, 0, 0])
    s = scores(1, 1)
    s[:3] = 0.25  # A logit may look like a probability at first.
    yield "auc", s, y, metrics.roc_auc_score(y, s.ravel())
    yield "accuracy", s, y, metrics.accuracy_score(y, s.ravel() > 0)
    p = 1 / (1 + np.exp(-s))
    yield "accuracy", p, y, metrics.accuracy_score(y, p.ravel() > 0.5)
    s, y = scores(4, 1), classes(2, 4)
    yield "auc", s, y, metrics.roc_auc_score(y.ravel(), s.ravel())
    s = scores(1, 4)
    yield "auc", s, y, metrics.roc_auc_score(y, s[:, 0])
    s, y = scores(1, 1, 5, 5), classes(2, 5, 5)
    yield "iou", s, y, metrics.jaccard_score(y.ravel(), s.ravel() > 0)
    yield "iou", s > 0, y, metrics.jaccard_score(y.ravel(), s.ravel() > 0)
    y = classes(3, 5, 5)
    for s, axis in ((scores(1, 4, 5, 5), 2), (scores(1, 5, 5, 4), 4)):
        yield "iou", s, y, metrics.jaccard_score(y.ravel(), s.argmax(axis).ravel(), average="macro")
    y = 1e4 + rng.normal(size=(N, 3)) * [1, 10, 0]
    s = (y + rng.normal(size=y.shape))[:, None]
    yield "r2", s, y, metrics.r2_score(y, s[:, 0])
    yield "r2", s[:, 0, :, None], y, metrics.r2_score(y.ravel(), s.ravel())


@pytest.mark.parametrize("seed", range(5))
def test_each_metric_is_scikit_learns(seed):
    for metric, outputs, answers, right in cases(np.random.default_rng(seed)):
        assert measured(metric, outputs, answers) == pytest.approx(right), (metric, outputs.shape)


def test_a_nan_never_scores():
    nans, y = np.full((N, 1, 1), np.nan), np.arange(N) % 2
    assert measured("auc", nans, y) == 0
    assert measured("r2", nans, y.astype(float)) < -1e9


X = torch.randn(N, 4, generator=torch.Generator().manual_seed(0))
HALVES = torch.arange(N) % 2


@pytest.mark.parametrize(
    ("width", "metric", "answers", "said"),
    [
        (5, "top5", HALVES, "more than 5 scores"),
        (1, "auc", HALVES * 0, "AUC needs two classes"),
        (1, "auc", HALVES * 2, "sample 1 has the class 2.*0 and 1"),
        (1, "accuracy", X[:, 0], "use the metric `r2`"),
        (2, "accuracy", torch.eye(2).long()[HALVES], "one-hot"),
        (3, "accuracy", (X[:, :3] > 0), "several labels"),
        (1, "iou", HALVES * 0, "every mask is empty"),
        (2, "r2", X[:, 0], "a right value for each element"),
        (1, "r2", torch.ones(N), "the same in every sample"),
        (1, "r2", X[:, 0] / HALVES, "sample 0 has the right value -?inf"),
        (1, "f1", HALVES, "unknown metric"),
        (1, "auc", None, "needs the right answers"),
    ],
)
def test_answers_that_do_not_fit_are_refused_before_anything_is_sent(width, metric, answers, said):
    with pytest.raises((CaptureError, InvalidRequest), match=said):
        capture(nn.Linear(4, width), samples=X, classes=answers, metric=metric, target="u55")


def kept(client, result, name):
    return np.load(io.BytesIO(client.download(result.artifacts[f"samples_{name}.npy"])))


def linear(width=1):
    torch.manual_seed(0)
    return nn.Linear(4, width).eval()


def test_a_wake_word_has_an_auc_and_keeps_every_output(client):
    model = linear()
    floats = model(X).detach()
    y = (floats[:, 0] + 0.3 * X[:, 0].roll(1) > 0).float()
    result = client.check(model, samples=X, classes=y, metric="auc", target="u55")
    got, summary = kept(client, result, "output0"), result.samples
    np.testing.assert_allclose(kept(client, result, "float0")[:, 0], floats, atol=1e-6)
    assert summary.accuracy.device == pytest.approx(metrics.roc_auc_score(y, got.ravel()))
    assert (summary.metric, summary.agreement, result.checks.accuracy) == ("auc", None, True)
    assert "the AUC on the device is 0." in result.message
    gate = {"min_accuracy": 0.999}
    with pytest.raises(CheckFailed, match=r"AUC on the device is 0\.\d{4}, under min_accuracy"):
        client.check(model, samples=X, classes=y, metric="auc", target="u55", expect=gate)
    plain = client.check(model, samples=X, classes=y, target="u55")
    assert plain.samples.accuracy.device == metrics.accuracy_score(y, got.ravel() > 0)
    assert "accuracy" not in [diff.subject for diff in figure_diffs("ethos-u55", plain, result)]


def test_the_worst_samples_are_those_that_only_the_device_gets_wrong(client):
    model = linear(2)
    model.weight.data[1], model.bias.data[1] = model.weight[0] * 1.01, model.bias[0]
    right = model(X).argmax(1)
    given = torch.cat([1 - right[:20], right[20:]])
    with pytest.raises(CheckFailed, match=r"worst: \d+ \(expected 1, got 0\)") as raised:
        client.check(model, samples=X[20:], classes=given[20:], target="u55")
    gate = {"min_accuracy": 0}
    result = client.check(model, samples=X, classes=given, target="u55", expect=gate)
    picked = torch.tensor(kept(client, result, "output0")[:, 0].argmax(1))
    lost = {*((picked != given) & (right == given)).nonzero().ravel().tolist()}
    assert raised.value.record.cause == "quantization"
    assert {*result.samples.worst_samples[: len(lost)]} <= lost
    first = result.samples.worst_answers[0]
    assert (first.sample, first.expected, first.predicted) == (result.samples.worst, 1, 0)


def test_a_regressor_has_an_r2_and_no_agreement(client):
    model = linear(3)
    y = model(X).detach() + 0.1 * X[:, :3].roll(1, 0)
    result = client.check(model, samples=X, classes=y, metric="r2", target="u55")
    got = kept(client, result, "output0")[:, 0]
    assert result.samples.accuracy.device == pytest.approx(metrics.r2_score(y, got))
    assert result.samples.agreement is None
    assert client.check(linear(4), samples=X, target="u55").samples.agreement is None


def test_a_tflites_one_logit_is_read_with_its_zero_point(client):
    model = tflite_models.Model()
    x = model.input([1, 1], "int8", 0.05, -100)
    data = model.serialize([model.op("RELU", [x], model.tensor([1, 1], "int8", 0.05, -100))])
    result = client.check(data, samples=X[:, :1] * 2, classes=X[:, 0] > 0.0125, target="u55")
    assert result.samples.accuracy.device == 1
