"""Scores the float model, the quantized one and the device on a data set, and applies the gates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oprig.job.criteria import MOST_DROP, Expect
from oprig.job.metrics import TITLES, Metric, Reading, write_drop, write_figure
from oprig.protocol.findings import Finding
from oprig.protocol.result import Accuracy, SampleAnswer
from oprig_workers.judging.metrics import Meter, classes_in, meter_for
from oprig_workers.tensors.arrays import Array

# Where the job has no gate, a drop over `MOST_DROP` fails if it is over this many samples too.
MOST_LOST_SAMPLES = 2
PROBABILITY, LOGIT = 0.5, 0.0
"""These are the thresholds. Scores count as probabilities while all of them lie from 0 to 1."""
# Quantizing can put a probability a few LSBs outside.
SLACK = 0.02
MOST_SHOWN = 16


class Scored(NamedTuple):
    """Says how one sample did."""

    lost: float = 0
    """The device loses this much that the float model has, such as one right class."""
    answer: SampleAnswer | None = None


class Scoreboard:
    """Scores every version of the model with one threshold."""

    def __init__(
        self, metric: Metric, reading: Reading, threshold: float, answers: Array | None
    ) -> None:
        self._metric, self._reading, self._threshold = metric, reading, threshold
        self._answers, self._count, self._agreeing, self._compared = answers, 0, 0, 0
        self._meters = defaultdict[str, Meter](partial(meter_for, metric, reading, threshold))
        # An AUC has no threshold, and a regressor no class.
        self._has_classes = reading.kind != "value" and (metric, reading.kind) != ("auc", "logit")

    def add(self, outputs: Mapping[str, Array]) -> Scored:
        """`outputs` has a sample's first output, under the names of `Accuracy`'s fields."""
        number, self._count = self._count, self._count + 1
        if self._has_classes and "float" in outputs:
            ones, others = (
                classes_in(outputs[form], self._reading, self._threshold)
                for form in ("float", "device")
            )
            self._agreeing += np.count_nonzero(ones == others)
            self._compared += ones.size
        if self._answers is None:
            return Scored()
        answers = self._answers[number, ...].ravel()
        met = {form: self._meters[form].add(output, answers) for form, output in outputs.items()}
        predicted, loss = met["device"]
        in_floats, own_loss = met.get("float", (None, 0))
        answer = SampleAnswer(
            sample=number,
            expected=_shown(answers),
            predicted=_shown(predicted),
            in_floats=_shown(in_floats),
            wrong=None if self._metric in ("auc", "r2") else int(loss.sum()),
        )
        with np.errstate(invalid="ignore"):
            return Scored(float(np.fmax(loss - own_loss, 0).sum()), answer)

    @property
    def agreement(self) -> float | None:
        return self._agreeing / self._compared if self._compared else None

    @property
    def accuracy(self) -> Accuracy | None:
        if self._answers is None:
            return None
        # An AUC is too slow to take after each batch.
        if self._metric == "auc" and self._count < len(self._answers):
            return Accuracy()
        return Accuracy(**{form: meter.value for form, meter in self._meters.items()})


def _shown(values: Array | None) -> Any:
    if values is None or values.size > MOST_SHOWN:
        return None
    return values.item() if values.size == 1 else values.tolist()


def are_probabilities(scores: Array) -> bool:
    values = scores.real.astype(np.float32)
    return not ((values < -SLACK) | (values > 1 + SLACK)).any()


def check_accuracy(
    expect: Expect, metric: Metric, accuracy: Accuracy, samples: int
) -> Iterator[Finding]:
    title, write = TITLES[metric], partial(write_figure, metric)
    device, original, least = accuracy.device or 0.0, accuracy.float, expect.min_accuracy
    if least is not None and device < least:
        also = "" if original is None else f" (in floats it is {write(original)})"
        message = f"the {title} on the device is {write(device)}, under min_accuracy"
        yield Finding.of("accuracy", f"{message}, {write(least)}{also}")
    most = expect.max_accuracy_drop
    if original is None:
        if most is not None:
            message = "max_accuracy_drop cannot be checked: there is no float model to compare with"
            yield Finding("unsupported", f"{message}; use min_accuracy")
        return
    # Shares that are equal on paper must not differ by their last places.
    drop = round(original - device, 12)
    message = f"the {title} drops from {write(original)} in floats to {write(device)} on the device"
    if most is not None and drop > most:
        yield Finding.of("accuracy", f"{message}, by more than max_accuracy_drop, {write(most)}")
    # One sample moves a share of right answers by a whole step, and the other metrics by less.
    by_chance = MOST_LOST_SAMPLES / samples if metric in ("accuracy", "top5") else 0
    if not expect.gates_accuracy and drop > max(MOST_DROP, round(by_chance, 12)):
        yield Finding.of("accuracy", f"{message}, by more than {write_drop(metric, MOST_DROP)}")
