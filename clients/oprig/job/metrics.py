"""Names the metrics, and works out how a model's output answers one.

The client and the worker both ask here, so what a worker would refuse is refused before it is sent.
"""

import math
from typing import Any, Literal, NamedTuple

Metric = Literal["accuracy", "top5", "auc", "iou", "r2"]
Shape = tuple[int, ...]

TITLES: dict[str, str] = {
    "accuracy": "accuracy",
    "top5": "top-5 accuracy",
    "auc": "AUC",
    "iou": "IoU",
    "r2": "R²",
}
TOP = 5


def write_figure(metric: str, value: float) -> str:
    return f"{value:.4f}" if metric in ("auc", "r2") else f"{value:.2%}"


def write_drop(metric: str, drop: float) -> str:
    return f"{drop:g}" if metric in ("auc", "r2") else f"{100 * drop:g} points"


class Misfit(ValueError):
    """The right answers do not fit the metric, or what the model gives."""


class ScoredOutput(NamedTuple):
    """Describes the output that a metric is taken on, which is the model's first."""

    shape: Shape
    dtype: str
    is_quantized: bool = False
    batch: int | None = 1
    """The model's first input has this size along its first axis."""

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def holds_classes(self) -> bool:
        return not self.is_quantized and ("int" in self.dtype or self.dtype == "bool")

    @property
    def columns(self) -> int:
        """Counts its elements for one row of the batch."""
        return math.prod(self.shape[1:] if self.shape[:1] == (self.batch,) else self.shape)


class Reading(NamedTuple):
    """Says what an output holds for each right answer."""

    kind: Literal["class", "scores", "logit", "value"]
    """A `logit` is one number that is compared with a threshold. It may be a probability."""
    axis: int = -1
    """The scores lie along this axis."""
    columns: int = 1
    """The metric is taken for each of this many logits or values of a row, and then averaged."""


def reading_for(metric: Metric, output: ScoredOutput, answers: Any) -> Reading:
    """`answers` is an array with the samples along its first axis. Raises `Misfit`."""
    shape = answers.shape[1:]
    one_each = _squeezed(output.shape) == _squeezed(shape)
    if metric == "r2":
        return _for_values(output, answers, one_each=one_each)
    if output.holds_classes and math.prod(output.shape) == math.prod(shape):
        reading = Reading("logit" if metric == "auc" or output.dtype == "bool" else "class")
    elif one_each:
        reading = _for_logits(metric, output, answers)
    elif (axis := class_axis(output.shape, shape)) is not None:
        reading = Reading("scores", axis)
    else:
        _refuse_one_hot(answers)
        raise Misfit(
            f"a sample's classes have the shape {list(shape)}, but the model's first output, "
            f"{output}, has neither a class, one logit nor a row of scores for each of them"
        )
    counts = {"class": math.inf, "logit": 2}
    count = counts.get(reading.kind) or output.shape[reading.axis]
    _check_range(answers, reading, count)
    if metric == "top5" and not (reading.kind == "scores" and count > TOP):
        raise Misfit(f"top5 needs more than {TOP} scores for a sample, and the output is {output}")
    if metric == "auc":
        _check_both_sides(answers, reading)
    if metric == "iou" and reading.kind == "logit" and not answers.any():
        raise Misfit("every mask is empty, so there is no IoU")
    return reading


def class_axis(scores: Shape, shape: Shape) -> int | None:
    """PyTorch puts classes second in a picture, and last in a sequence."""
    axes = [1, -1] if len(scores) > 3 else [-1, 1] if len(scores) == 3 else [-1][: len(scores)]
    for axis in axes:
        rest = list(scores)
        if rest.pop(axis) > 1 and _squeezed(tuple(rest)) == _squeezed(shape):
            return axis
    return None


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _for_values(output: ScoredOutput, answers: Any, *, one_each: bool) -> Reading:
    if not one_each:
        raise Misfit(
            f"r2 needs a right value for each element of the model's first output, {output}, "
            f"but a sample's have the shape {list(answers.shape[1:])}"
        )
    if (odd := ~(abs(answers) < math.inf)).any():
        raise Misfit(f"sample {_first(odd)} has the right value {answers[odd][0]}")
    rows = answers.reshape(-1, output.columns or 1)
    if (rows == rows[0]).all():
        raise Misfit("the right values are the same in every sample, so there is no R²")
    return Reading("value", columns=output.columns)


def _for_logits(metric: Metric, output: ScoredOutput, answers: Any) -> Reading:
    _refuse_one_hot(answers)
    has_labels = len(output.shape) <= 2 and output.columns > 1
    if has_labels and metric == "accuracy":
        # Most labels are off in any sample, so a model that says nothing would score well.
        raise Misfit(
            f"the classes have {output.columns} labels for each sample, and accuracy takes one "
            "class; for several labels, use the metric `auc` or `iou`"
        )
    return Reading("logit", columns=output.columns if has_labels else 1)


def _refuse_one_hot(answers: Any) -> None:
    wide = [axis for axis in range(1, answers.ndim) if answers.shape[axis] > 1]
    for axis in wide[-1:] + wide[:1] if answers.size and answers.min() == 0 else ():
        if (answers.sum(axis) == 1).all():
            raise Misfit(
                f"the classes, {list(answers.shape)}, look one-hot, but a class is one integer; "
                f"give classes.argmax({-1 if axis == answers.ndim - 1 else axis})"
            )


def _check_range(answers: Any, reading: Reading, count: float) -> None:
    if (beyond := (answers < 0) | (answers >= count)).any():
        known = {"class": "are counted from 0", "logit": "are 0 and 1, as it gives one score"}
        raise Misfit(
            f"sample {_first(beyond)} has the class {answers[beyond][0]}, but the model's classes "
            f"{known.get(reading.kind) or f'are 0 to {count - 1}'}"
        )


def _check_both_sides(answers: Any, reading: Reading) -> None:
    rows = answers.reshape(-1, reading.columns)
    if (alike := (rows == rows[0]).all(0)).any():
        which = f" in label {alike.argmax()}" if reading.columns > 1 else ""
        raise Misfit(
            f"every sample has the class {rows[0][alike][0]}{which}, and AUC needs two classes"
        )


def _first(marked: Any) -> int:
    return int(marked.reshape(len(marked), -1).any(1).argmax())
