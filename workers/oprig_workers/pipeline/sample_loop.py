"""The stages `run` and `judge` take turns on batches of a job's samples."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace

from oprig.job.limits import Limits
from oprig.job.metrics import Misfit
from oprig.protocol.findings import Finding
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.frontends.prebuilt import reading_given_file
from oprig_workers.judging.judge import Judge
from oprig_workers.judging.quality import Quality
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import out_of_time
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline import input_ties
from oprig_workers.pipeline.cross_check import CrossChecker
from oprig_workers.pipeline.device_loop import DeviceLoop
from oprig_workers.pipeline.diagnostics import find_blame
from oprig_workers.pipeline.first_samples import FirstSamples
from oprig_workers.pipeline.inspection import check_budgets
from oprig_workers.pipeline.kept_outputs import KeptOutputs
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

Batch = list[tuple[list[Array], Execution]]
"""A batch has each sample's inputs, and what the runner made of them."""


@dataclass
class SampleLoop:
    under_test: ProgramUnderTest
    launch: Launch
    choice: RunnerChoice
    builder: ResultBuilder
    limits: Limits
    measured: dict[str, int] = field(default_factory=dict)
    """This keeps the largest value of each figure that the runner has measured."""
    notes: dict[str, None] = field(default_factory=dict)

    def run(self) -> Judge:
        if not self.choice.runs_firmware:
            self.notes |= dict.fromkeys(self.under_test.kernel_notes)
        with self.builder.stage("run"):
            session = self.choice.open(self.launch)
        with closing(session):
            return self._judge_all(session)

    def _judge_all(self, session: RunnerSession) -> Judge:
        job, builder, data = self.launch.job, self.builder, self.under_test.data
        judge = Judge(job, Quality(job, data.classes, self.under_test.input_qparams))
        collector = SampleCollector(self.under_test, self.launch, self.choice, session)
        cross_checker = CrossChecker(self.launch, self.choice.name)
        device = DeviceLoop(self.under_test, session, job.feedback, ordered=job.is_ordered)
        self.notes |= dict.fromkeys(device.notes)
        kept = KeptOutputs(
            self.launch.artifacts, len(data.samples), self.limits, has_floats=not job.is_quantized
        )
        first = FirstSamples(self.limits.max_kept_bytes)
        done, saved = 0, None
        for batch in self._run_batches(device):
            with builder.stage("judge", samples_done=done):
                samples = collector.samples([(inputs, ran.outputs) for inputs, ran in batch])
                kept.add(samples)
                for inputs, ran in batch if job.samples and not first.is_full else ():
                    first.add(self.under_test.feed(inputs), ran.outputs)
                try:
                    judge.add(samples)
                except Misfit as error:
                    raise Stop("invalid_job", str(error)) from None
                for inputs, ran in batch if job.cross_check else ():
                    cross_checker.add(self.under_test.feed(inputs), ran.outputs)
                done += len(batch)
                finished = done == len(data.each_sample)
                judged = judge.found(finished=finished)
                if saved != judge.worst_index and (judged.findings or finished):
                    self._save_worst(judge, judged)
                    saved = judge.worst_index
                builder.set_provisional(
                    check_budgets(job, builder.found, self.measured)
                    + PartialResult(notes=[*self.notes, *kept.notes])
                    + judged
                    + find_blame(job, self.choice.executed, judged.findings)
                    + cross_checker.found
                )
        kept.finish()
        first.save(self.launch.artifacts)
        return judge

    def _run_batches(self, device: DeviceLoop) -> Iterator[Batch]:
        """If a sample stops the job, the samples before it are still given."""
        samples, done, size = self.under_test.data.each_sample, 0, 1
        while done < len(samples):
            batch, began = Batch(), time.monotonic()
            last_answer = began
            try:
                with self.builder.stage("run", samples_done=done), self._blaming_the_file():
                    for one, ran in device.run(list(samples[done : done + size])):
                        self._note(one, ran)
                        batch.append((one, ran))
                        last_answer = time.monotonic()
            except Stop as stop:
                number, spent_s = done + len(batch), time.monotonic() - last_answer
                if batch:
                    yield batch
                stop.finding = self._in_sample(stop.finding, number, spent_s)
                raise
            done, size = done + size, _next_size(batch, last_answer - began)
            yield batch

    def _blaming_the_file(self) -> AbstractContextManager[None]:
        """A stream's commands and weights are first decoded as it runs."""
        is_given = self.launch.job.program and not self.under_test.vela_report
        return reading_given_file(f".{self.launch.program.format}") if is_given else nullcontext()

    def _note(self, inputs: list[Array], execution: Execution) -> None:
        self.notes |= dict.fromkeys([*execution.notes, *input_ties.notes(self.under_test, inputs)])
        for name, value in execution.measured.items():
            self.measured[name] = max(value, self.measured.get(name, value))

    def _in_sample(self, finding: Finding, number: int, spent_s: float) -> Finding:
        job = self.launch.job
        if finding.cause == "timeout":
            return out_of_time("run", number, spent_s, job.timeout_s) or finding
        if finding.cause != "run" or not job.samples:
            return finding
        # These inputs take the place of the worst sample's.
        arrays.save(self.launch.artifacts, "input", self.under_test.data.each_sample[number])
        return replace(finding, message=f"in sample {number}, {finding.message}")

    def _save_worst(self, judge: Judge, judged: PartialResult) -> None:
        """Saves the worst sample's arrays as artifacts."""
        sample, in_a_data_set = judge.worst.sample, self.launch.job.samples
        fed = zip(self.under_test.feed(sample.inputs), sample.inputs, strict=True)
        raw, as_floats = enumerate(sample.program_outputs), self.under_test.as_floats
        kept: dict[str, Sequence[Array | None]] = {
            "input": sample.inputs if in_a_data_set else [],
            "program_input": [array if array is not given else None for array, given in fed],
            "program_output": [array if n in as_floats else None for n, array in raw],
            "output": sample.got,
            "reference": [check.want for check in judge.worst.checks],
        }
        # Over a data set, quantization can fail though no one sample shows it.
        if in_a_data_set or any(one.cause == "quantization" for one in judged.findings):
            references = sample.answers.references
            kept["float"] = [one.original if one.quantized else None for one in references]
        for stem, values in kept.items():
            arrays.save(self.launch.artifacts, stem, values)


def _next_size(batch: Batch, seconds: float) -> int:
    inputs, execution = batch[-1]
    sample_bytes = sum(array.nbytes for array in (*inputs, *execution.outputs))
    in_time = BATCH_S * len(batch) / max(seconds, 1e-6)
    return max(1, int(min(BATCH_SAMPLES, BATCH_BYTES / max(sample_bytes, 1), in_time)))
