"""Runs a job's samples in batches, and gives each with all that the judge needs."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from oprig.protocol.findings import Finding
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.frontends.prebuilt import reading_given_file
from oprig_workers.judging.reference import Sample
from oprig_workers.messages.progress import out_of_time
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.device_loop import DeviceLoop
from oprig_workers.pipeline.launching import RunnerChoice
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.pipeline.sample_collector import SampleCollector
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.tensors import arrays
from oprig_workers.tensors.arrays import Array

# A batch is sized to stay within all three. If the process is lost, so is its last batch.
BATCH_S = 0.25
BATCH_BYTES = 2**21
BATCH_SAMPLES = 64
# For each element of an output, a sample holds about this many bytes of outputs and references.
OUTPUT_BYTES = 48
LAYER_BYTES = 400


class Ran(NamedTuple):
    execution: Execution
    sample: Sample

    @property
    def weight(self) -> int:
        """Estimates the bytes that it holds."""
        inputs, outputs = self.sample.inputs, self.execution.outputs
        held = sum(x.nbytes for x in inputs) + OUTPUT_BYTES * sum(x.size for x in outputs)
        return held + LAYER_BYTES * (1 + len(self.sample.answers.layers))


Batch = list[Ran]


class SampleSource:
    def __init__(
        self,
        under_test: ProgramUnderTest,
        launch: Launch,
        choice: RunnerChoice,
        session: RunnerSession,
        builder: ResultBuilder,
    ) -> None:
        job = launch.job
        self._under_test, self._launch, self.builder = under_test, launch, builder
        self.collector = SampleCollector(under_test, launch, choice, session)
        self.device = DeviceLoop(under_test, session, job.feedback, ordered=job.is_ordered)
        self.session, self._size = session, 1

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        while start < stop:
            for batch in self.run_batch(start, stop, judged=start):
                start += len(batch)
                yield batch

    def run_batch(self, start: int, stop: int, *, judged: int) -> Iterator[Batch]:
        """Yields one batch. If a sample stops the job, the samples before it are still given."""
        samples = self._under_test.data.each_sample[start : min(start + self._size, stop)]
        runs: list[tuple[list[Array], Execution]] = []
        began = last_answer = time.monotonic()
        try:
            with self.builder.stage("run", samples_done=judged), self._blaming_the_file():
                for run in self.device.run(list(samples)):
                    runs.append(run)
                    last_answer = time.monotonic()
        except Stop as stopped:
            number, spent_s = start + len(runs), time.monotonic() - last_answer
            if runs:
                yield self._collect(runs, judged)
            if start == judged:
                stopped.finding = self._in_sample(stopped.finding, number, spent_s)
            raise
        batch = self._collect(runs, judged)
        # Judging is quickest in whole groups, which may take longer than `BATCH_S`.
        group = self.collector.group_size
        with_judging = max(_next_size(runs, time.monotonic() - began) // group, 1) * group
        self._size = min(_next_size(runs, last_answer - began), with_judging)
        yield batch

    def _collect(self, runs: list[tuple[list[Array], Execution]], judged: int) -> Batch:
        with self.builder.stage("judge", samples_done=judged):
            samples = self.collector.samples([(inputs, ran.outputs) for inputs, ran in runs])
        return [Ran(ran, sample) for (_, ran), sample in zip(runs, samples, strict=True)]

    def _blaming_the_file(self) -> AbstractContextManager[None]:
        """A stream's commands and weights are first decoded as it runs."""
        is_given = self._launch.job.program and not self._under_test.vela_report
        return reading_given_file(f".{self._launch.program.format}") if is_given else nullcontext()

    def _in_sample(self, finding: Finding, number: int, spent_s: float) -> Finding:
        job = self._launch.job
        if finding.cause == "timeout":
            return out_of_time("run", number, spent_s, job.timeout_s) or finding
        if finding.cause != "run" or not job.samples:
            return finding
        # These inputs take the place of the worst sample's.
        arrays.save(self._launch.artifacts, "input", self._under_test.data.each_sample[number])
        return replace(finding, message=f"in sample {number}, {finding.message}")


def _next_size(batch: list[tuple[list[Array], Execution]], seconds: float) -> int:
    inputs, execution = batch[-1]
    sample_bytes = sum(array.nbytes for array in (*inputs, *execution.outputs))
    in_time = BATCH_S * len(batch) / max(seconds, 1e-6)
    return max(1, int(min(BATCH_SAMPLES, BATCH_BYTES / max(sample_bytes, 1), in_time)))
