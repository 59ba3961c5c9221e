"""Computes each metric over samples that come one by one, as scikit-learn does over all of them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from oprig.job.metrics import TOP, Metric, Reading
from oprig_workers.tensors.arrays import Array

# JSON has no infinity, which is the R² of a model that gives a NaN.
LOWEST_R2 = -1e12


class Meter(Protocol):
    """A meter measures one version of the model."""

    def add(self, output: Array, answers: Array) -> tuple[Array, Array]:
        """Returns the prediction for each of a sample's flat answers, and how bad each one is."""

    @property
    def value(self) -> float: ...


def meter_for(metric: Metric, reading: Reading, threshold: float) -> Meter:
    if metric == "r2":
        return Residuals(reading)
    return RocCurves(reading, threshold) if metric == "auc" else Hits(metric, reading, threshold)


def classes_in(output: Array, reading: Reading, threshold: float) -> Array:
    if reading.kind == "scores":
        return np.asarray(_rows(output, reading).argmax(1))
    chosen = output.real.astype(np.float64) > threshold if reading.kind == "logit" else output
    return chosen.astype(np.int64).ravel()


def _rows(output: Array, reading: Reading) -> Array:
    """Returns a row of scores for each answer."""
    scores = np.moveaxis(output.real.astype(np.float64), reading.axis, -1)
    return scores.reshape(-1, scores.shape[-1])


@dataclass
class Hits:
    """Counts, for each class, how often it is predicted, expected or both."""

    metric: Metric
    reading: Reading
    threshold: float
    predicted: Counter[int] = field(default_factory=Counter)
    expected: Counter[int] = field(default_factory=Counter)
    both: Counter[int] = field(default_factory=Counter)

    def add(self, output: Array, answers: Array) -> tuple[Array, Array]:
        predicted = classes_in(output, self.reading, self.threshold)
        right = self._in_top(output, answers) if self.metric == "top5" else predicted == answers
        _count(self.predicted, predicted)
        _count(self.expected, answers)
        _count(self.both, answers[right])
        return predicted, (~right).astype(np.float64)

    def _in_top(self, output: Array, answers: Array) -> Array:
        """Of equal scores, that of the later class is taken first."""
        best = np.argsort(_rows(output, self.reading), axis=1, kind="stable")[:, -TOP:]
        return np.asarray((best == answers[:, None]).any(1))

    @property
    def value(self) -> float:
        if self.metric != "iou":
            return self.both.total() / (self.expected.total() or 1)
        # A mask's background is no class. Otherwise it is the mean over the classes that occur.
        either = self.predicted + self.expected - self.both
        classes = [1] if self.reading.kind == "logit" else list(either)
        return float(np.mean([self.both[one] / (either[one] or 1) for one in classes]))


def _count(counter: Counter[int], classes: Array) -> None:
    if classes.size == 1:
        counter[classes.item()] += 1
    else:
        found, counts = np.unique(classes, return_counts=True)
        counter.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))


@dataclass
class RocCurves:
    """Keeps every score. With several classes or labels, each is held against the rest."""

    reading: Reading
    threshold: float
    scores: list[Array] = field(default_factory=list)
    positive: list[Array] = field(default_factory=list)

    def add(self, output: Array, answers: Array) -> tuple[Array, Array]:
        if self.reading.kind == "logit":
            scores = output.real.astype(np.float64).reshape(-1, self.reading.columns)
            positive, middle = answers.reshape(scores.shape) == 1, self.threshold
        else:
            scores = _probabilities(_rows(output, self.reading), logits=not self.threshold)
            positive, middle = answers[:, None] == np.arange(scores.shape[1]), 0.5
        # A NaN ranks on the wrong side of every number.
        scores = np.where(np.isnan(scores), np.where(positive, -np.inf, np.inf), scores)
        wrong_way = np.where(positive, middle - scores, scores - middle)
        kept = (
            slice(1, 2) if self.reading.kind == "scores" and scores.shape[1] == 2 else slice(None)
        )
        self.scores.append(scores[:, kept])
        self.positive.append(positive[:, kept])
        if self.reading.kind == "logit":
            return scores.ravel(), wrong_way.ravel()
        return scores.argmax(1), wrong_way[positive]

    @property
    def value(self) -> float:
        columns = zip(np.concatenate(self.scores).T, np.concatenate(self.positive).T, strict=True)
        return float(np.mean([_area(*column) for column in columns if column[1].any()]))


def _probabilities(rows: Array, *, logits: bool) -> Array:
    if not logits:
        return rows
    with np.errstate(invalid="ignore"):
        powers = np.exp(rows - rows.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _area(scores: Array, positive: Array) -> float:
    """Returns the chance that a positive outranks a negative. A tie counts as half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    below = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(below / 2 / negatives.size / positives.size)


class Residuals:
    """Sums the squares behind R², for each column of the output."""

    def __init__(self, reading: Reading) -> None:
        self._rows, self._first = 0, np.zeros(0)
        self._errors, self._sums, self._squares = np.zeros((3, reading.columns))

    def add(self, output: Array, answers: Array) -> tuple[Array, Array]:
        predicted = output.real.astype(np.float64).ravel()
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.nan_to_num((predicted - answers) ** 2, nan=np.inf, posinf=np.inf)
        rows = answers.reshape(-1, self._errors.size)
        # Sums about the first row lose no digits to an offset.
        self._first = self._first if self._rows else rows[0]
        self._rows += len(rows)
        self._errors += errors.reshape(rows.shape).sum(0)
        self._sums += (rows - self._first).sum(0)
        self._squares += ((rows - self._first) ** 2).sum(0)
        return predicted, errors

    @property
    def value(self) -> float:
        spread = self._squares - self._sums**2 / self._rows
        # A column that never varies scores 1 if it is met exactly, and otherwise 0.
        shares = np.divide(self._errors, spread, out=1.0 * (self._errors > 0), where=spread > 0)
        return max(float(1 - shares.mean()), LOWEST_R2)
