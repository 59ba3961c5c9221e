"""Judges a job's samples in batches. Their findings add up, and only the worst is kept whole.

A quantized model is compared four times on its way to the device:

1. The float model with itself after `prepare_pt2e`, whose passes must not change it (`outputs`).
2. That with the quantized model, which gives the quantization error (`quality`).
3. The quantized model with the TOSA graph, layer by layer, which checks the lowering (`layers`).
4. The TOSA graph with the runner's outputs, bit for bit, which checks Vela (`outputs`).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import nlargest
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from oprig.job.metrics import TITLES, write_figure
from oprig.job.schema import Job
from oprig.protocol.findings import Check, Finding
from oprig.protocol.result import Compared, Output, SampleAnswer, SampleSummary
from oprig.rules.bounds import Bounds
from oprig_workers.judging.accuracy import Scored
from oprig_workers.judging.bias import Bias
from oprig_workers.judging.compare import compare
from oprig_workers.judging.layers import LayerCheck, tabulate
from oprig_workers.judging.outputs import (
    SampleResult,
    combine_atols,
    describe_bias,
    judge_sample,
    raise_least_atol,
)
from oprig_workers.judging.quality import Quality
from oprig_workers.judging.reference import Sample
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.tensors.arrays import Array

MOST_LISTED = 10


class _Badness(NamedTuple):
    is_wrong: bool
    lost: float
    """The device loses this much of the metric. It is 0 for a sample that mismatches."""
    error: float
    """This is against the reference if the sample is wrong, or else against the float model."""


class _Ranked(NamedTuple):
    badness: _Badness
    number: int
    answer: SampleAnswer | None


@dataclass
class _Ranking:
    """Keeps the worst samples so far. Of equals, the earlier wins."""

    worst: SampleResult
    listed: list[_Ranked] = field(default_factory=list)

    def add(self, entry: _Ranked, result: SampleResult) -> None:
        self.listed = nlargest(MOST_LISTED, [*self.listed, entry], key=itemgetter(0))
        if self.listed[0] is entry:
            self.worst = result


class _Example(NamedTuple):
    badness: _Badness
    sample: int
    finding: Finding


class Judge:
    def __init__(self, job: Job, quality: Quality) -> None:
        self._job, self._quality = job, quality
        self._rankings: dict[float, _Ranking] = {}
        """There is one for each threshold, as only the last sample can settle that."""
        self._count = self._failed = 0
        self._counts = Counter[str | None]()
        self._examples: dict[str | None, _Example] = {}
        """For each kind of finding, this has the worst sample that shows it."""
        self._layers: dict[str, LayerCheck] = {}
        self._biases = defaultdict[int | str, Bias](Bias)
        """The keys are outputs' indices and layers' keys."""
        self._least_atols: dict[int, float | None] = {}
        self._weak: dict[int, Array] | None = None
        """An output is weak while a device that always gave its first reference would pass."""
        self._notes: dict[str, None] = {}
        self._compared: Compared = "nothing"

    @property
    def worst(self) -> SampleResult:
        return self._rankings[self._quality.threshold].worst

    @property
    def worst_index(self) -> int:
        return self._rankings[self._quality.threshold].listed[0].number

    def add(self, batch: Sequence[Sample]) -> None:
        """Judges the next samples, which come in order."""
        for sample, scores in zip(batch, self._quality.add(batch), strict=True):
            result = judge_sample(sample, self._job.tolerance)
            self._rank(result, scores)
            self._add_figures(result)

    def _rank(self, result: SampleResult, scores: dict[float, Scored]) -> None:
        index, badness = self._count, _Badness(bool(result.findings), 0, _error(result))
        self._count, self._failed = index + 1, self._failed + badness.is_wrong
        for threshold, (lost, answer) in scores.items():
            own = badness if badness.is_wrong else badness._replace(lost=lost)
            ranking = self._rankings.setdefault(threshold, _Ranking(result))
            ranking.add(_Ranked(own, index, answer), result)
        for finding in result.findings:
            self._counts[finding.kind] += 1
            if finding.kind not in self._examples or badness > self._examples[finding.kind].badness:
                self._examples[finding.kind] = _Example(badness, index, finding)

    def _add_figures(self, result: SampleResult) -> None:
        self._notes |= dict.fromkeys(result.sample.answers.notes)
        if self._compared != "followed":
            self._compared = _compared(result.sample)
        for layer in result.layers:
            self._layers.setdefault(layer.key, layer)
            self._biases[layer.key] = self._biases[layer.key].join(layer.bias)
        weak = {}
        for index, (output, want, _, bias, _) in enumerate(result.checks):
            self._biases[index] = self._biases[index].join(bias)
            self._least_atols[index] = combine_atols(
                [output.least_atol, self._least_atols.get(index, 0)]
            )
            first = want if self._weak is None else self._weak.get(index)
            if output.weak and first is not None and want is not None:
                bounds = Bounds.of(output, self._job.tolerance)
                if first is want or compare(index, first, want, bounds).passed:
                    weak[index] = first
        self._weak = weak

    def found(self, *, finished: bool) -> PartialResult:
        """Until it is `finished`, this reports only what no further sample can take back."""
        answers, quality = self.worst.sample.answers, self._quality
        outputs = [
            output.model_copy(
                update={"least_atol": self._least_atols[n], "weak": n in (self._weak or ())}
            )
            for n, output in enumerate(self.worst.outputs)
        ]
        findings = list(map(self._among_all, self._examples.values()))
        biased = self._biased_layers() if finished else []
        found = PartialResult(outputs=outputs, compared=self._compared, notes=list(self._notes))
        if finished:
            if not findings:
                findings += self._biases_over_all(outputs, biased)
            findings += quality.findings(outputs, answers.references)
            done: dict[Check, bool] = {
                "numbers": self._compared != "nothing",
                "accuracy": quality.is_gated,
            }
            found += PartialResult(
                completed={check for check in done if done[check]},
                success=self._success(outputs),
                notes=quality.notes(outputs),
            )
        if findings or self._job.layers:
            found += PartialResult(layers=tabulate(answers.layers, [layer.key for layer in biased]))
        return found + PartialResult(findings=findings, samples=self._summary())

    def _among_all(self, example: _Example) -> Finding:
        finding, wrong = example.finding, self._counts[example.finding.kind]
        if not self._job.samples:
            return finding
        where = f"{wrong:,} of {self._count:,} samples are wrong; in sample {example.sample}"
        return replace(finding, message=f"{where}, {finding.message}")

    def _biased_layers(self) -> list[LayerCheck]:
        return [
            layer for layer in self._layers.values() if layer.mean_error(self._biases[layer.key])
        ]

    def _biases_over_all(
        self, outputs: list[Output], layers: list[LayerCheck]
    ) -> Iterator[Finding]:
        """Finds biases in tensors that are too small to show one in any single sample."""
        if layers:
            yield Finding.of("layer", layers[0].describe(self._biases[layers[0].key]))
            return
        for output in outputs:
            # One value alone may be an LSB off by chance.
            if mean_error := self._biases[output.index].mean_error(fewest=2):
                raise_least_atol(output, self._job.tolerance)
                yield Finding.of("bias", describe_bias(output, mean_error))

    def _summary(self) -> SampleSummary | None:
        if not self._job.samples:
            return None
        listed = self._rankings[self._quality.threshold].listed
        return SampleSummary(
            count=self._count,
            failed=self._failed,
            worst=self.worst_index,
            worst_samples=[one.number for one in listed],
            worst_answers=[one.answer for one in listed if one.answer],
            metric=self._job.metric,
            agreement=self._quality.agreement,
            accuracy=self._quality.accuracy,
        )

    def _success(self, outputs: list[Output]) -> str:
        """Returns the message for a job with no finding."""
        unchecked = [str(output.writes) for output in outputs if output.passed is None]
        said = "every output is within tolerance"
        if self._compared == "nothing" and self._job.reference:
            said = "near the float model; only the file from before Vela can check each number"
        elif self._compared == "nothing" and self._job.samples:
            said = f"ran {self._count:,} samples to the end; a program has no reference"
            said += " for its outputs"
        elif self._compared == "nothing":
            said = "ran to the end; without `expect.outputs`, no number was checked"
        elif unchecked:
            written = ", ".join(unchecked)
            said = f"its results are within tolerance; what it writes to {written} was not checked"
        elif self._count > 1:
            said += f", in each of {self._count:,} samples"
        if (shares := self._quality.accuracy) and shares.device is not None:
            metric = self._job.metric
            said += f"; the {TITLES[metric]} on the device is {write_figure(metric, shares.device)}"
        return said


def _compared(sample: Sample) -> Compared:
    references = sample.answers.references
    if any(reference.expected is not None for reference in references):
        return "expected"
    if not any(one.original is not None and not one.unchecked for one in references):
        return "nothing"
    # A lone layer that rounds as its reference does has left that reference as it was.
    layers = sample.answers.layers
    moved = len(layers) > 1 or any(layer.lsbs for layer in layers)
    return "followed" if moved else "reference"


def _error(result: SampleResult) -> float:
    if result.findings:
        errors = (output.max_abs_error for output in result.outputs if output.passed is False)
        return max((np.inf if error is None else error for error in errors), default=0.0)
    originals = (reference.original for reference in result.sample.answers.references)
    return max(map(_distance, result.sample.got, originals), default=0.0)


def _distance(got: Array, original: Array | None) -> float:
    if original is None or original.shape != got.shape:
        return 0.0
    with np.errstate(invalid="ignore"):
        apart = np.abs(got.astype(np.complex128) - original.astype(np.complex128))
    return float(np.linalg.norm(np.where(np.isfinite(apart), apart, 0).ravel()))
