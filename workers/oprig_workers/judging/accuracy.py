"""Counts the samples that the float model, the quantized one and the device classify correctly."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oprig.job.criteria import Expect
from oprig.protocol.findings import Finding
from oprig.protocol.result import Accuracy
from oprig_workers.tensors.arrays import Array, described

# Where the job has no gate, a drop fails if it is over both this share and this many samples.
MOST_DROP, MOST_LOST_SAMPLES = 0.05, 2


class NotClasses(ValueError):
    """The classes do not fit what the model gives."""


class Guesses(NamedTuple):
    """Holds the classes that each version of the model picks for one sample."""

    float: Array | None
    quantized: Array | None
    device: Array | None


def guess(output: Array, shape: tuple[int, ...] | None) -> Array | None:
    """Picks the class with the highest score. `shape` is that of a sample's classes, if known."""
    if _holds_classes(output, shape):
        return output.astype(np.int64).reshape(-1)
    axis = _class_axis(output.shape, shape)
    return None if axis is None else output.real.astype(np.float64).argmax(axis).reshape(-1)


def _holds_classes(output: Array, shape: tuple[int, ...] | None) -> bool:
    return output.dtype.kind in "biu" and (shape is None or output.size == np.prod(shape))


def _class_axis(scores: tuple[int, ...], shape: tuple[int, ...] | None) -> int | None:
    """PyTorch puts classes second in a picture, and last in a sequence."""
    axes = [1, -1] if len(scores) > 3 else [-1, 1] if len(scores) == 3 else [-1][: len(scores)]
    for axis in axes:
        rest = _squeezed(tuple(np.delete(scores, axis)))
        if scores[axis] > 1 and (shape is None or rest == _squeezed(shape)):
            return axis
    return None


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def check_classes(output: Array, classes: Array) -> None:
    """`output` is the model's first, and `classes` has all samples."""
    shape = classes.shape[1:]
    if guess(output, shape) is None:
        if shape and shape[-1] > 1 and classes.min() == 0 and (classes.sum(-1) == 1).all():
            raise NotClasses(
                f"the classes, {list(classes.shape)}, look one-hot, but a class is one integer; "
                "give classes.argmax(-1)"
            )
        raise NotClasses(
            f"a sample's classes have the shape {list(shape)}, but the model's first output, "
            f"{described(output)}, is neither such classes nor two or more scores for each of them"
        )
    axis = None if _holds_classes(output, shape) else _class_axis(output.shape, shape)
    count = np.inf if axis is None else output.shape[axis]
    if (beyond := np.argwhere((classes < 0) | (classes >= count))).size:
        where = "are counted from 0" if axis is None else f"are 0 to {count - 1}"
        raise NotClasses(
            f"sample {beyond[0][0]} has the class {classes[tuple(beyond[0])]}, "
            f"but the model's classes {where}"
        )


@dataclass
class Share:
    """Counts the classes that are equal in two series. It has no value if either lacks some."""

    equal: int = 0
    total: int = 0
    known: bool = True

    def add(self, ones: Array | None, others: Array | None) -> None:
        if ones is None or others is None or ones.size != others.size:
            self.known = False
            return
        self.equal += int(np.count_nonzero(ones.ravel() == others.ravel()))
        self.total += ones.size

    @property
    def value(self) -> float | None:
        return self.equal / self.total if self.known and self.total else None


def check_accuracy(expect: Expect, accuracy: Accuracy, samples: int) -> Iterator[Finding]:
    device, original = accuracy.device or 0.0, accuracy.float
    if expect.min_accuracy is not None and device < expect.min_accuracy:
        also = "" if original is None else f" (in floats it is {original:.2%})"
        message = f"the accuracy on the device is {device:.2%}, under min_accuracy"
        yield Finding.of("accuracy", f"{message}, {expect.min_accuracy:.2%}{also}")
    most = expect.max_accuracy_drop
    if original is None:
        if most is not None:
            message = "max_accuracy_drop cannot be checked: there is no float model to compare with"
            yield Finding("unsupported", f"{message}; use min_accuracy")
        return
    # Shares that are equal on paper must not differ by their last places.
    drop = round(original - device, 12)
    message = f"the accuracy drops from {original:.2%} in floats to {device:.2%} on the device"
    if most is not None and drop > most:
        yield Finding.of("accuracy", f"{message}, by more than max_accuracy_drop, {most:.2%}")
    if not expect.gates_accuracy and drop > max(MOST_DROP, round(MOST_LOST_SAMPLES / samples, 12)):
        yield Finding.of("accuracy", f"{message}, by more than {100 * MOST_DROP:g} points")
