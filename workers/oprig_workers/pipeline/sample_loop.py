"""The stages `run` and `judge` take turns on batches of a job's samples."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from oprig.job.limits import Limits
from oprig.job.metrics import Misfit
from oprig.job.targets import SELF_CONTAINED
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging.judge import Judge
from oprig_workers.judging.quality import Quality
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.shares import ShareBox, SharesOffered
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline import input_ties
from oprig_workers.pipeline.cross_check import CrossChecker
from oprig_workers.pipeline.diagnostics import find_blame
from oprig_workers.pipeline.first_samples import FirstSamples
from oprig_workers.pipeline.inspection import check_budgets
from oprig_workers.pipeline.kept_outputs import KeptOutputs
from oprig_workers.pipeline.launching import RunnerChoice
from oprig_workers.pipeline.result_builder import ResultBuilder
from oprig_workers.pipeline.sample_source import Batch, SampleSource
from oprig_workers.pipeline.shares import unpack_share
from oprig_workers.pipeline.sharing import SharedSamples
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.tensors import arrays
from oprig_workers.tensors.arrays import Array


@dataclass
class SampleLoop:
    under_test: ProgramUnderTest
    launch: Launch
    choice: RunnerChoice
    builder: ResultBuilder
    limits: Limits
    box: ShareBox | None
    """Other workers' shares arrive here, if the job may have any."""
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
        source = SampleSource(self.under_test, self.launch, self.choice, session, builder)
        cross_checker = CrossChecker(self.launch, self.choice.name)
        self.notes |= dict.fromkeys(source.device.notes)
        kept = KeptOutputs(
            self.launch.artifacts, len(data.samples), self.limits, has_floats=not job.is_quantized
        )
        first = FirstSamples(self.limits.max_kept_bytes)
        done, saved = 0, None
        for runs in self._batches(source):
            with builder.stage("judge", samples_done=done):
                samples = [sample for _, sample in runs]
                batch = [(sample.inputs, ran) for ran, sample in runs]
                for inputs, ran in batch:
                    self._note(inputs, ran)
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
        builder.shares = None
        kept.finish()
        first.save(self.launch.artifacts)
        return judge

    def _batches(self, source: SampleSource) -> Iterator[Batch]:
        """A board or an FVP may differ from another, so only our simulators' work is shared."""
        job, count = self.launch.job, len(self.under_test.data.each_sample)
        if job.is_ordered or count == 1 or self.choice.name not in SELF_CONTAINED or not self.box:
            return source.batches(0, count)
        program = hashlib.sha256(self.launch.program.data).hexdigest()

        def offer(stops: dict[int, int]) -> None:
            self.builder.shares = SharesOffered(
                runner=self.choice.name, program=program, stops=stops
            )

        def unpack(start: int, packed: bytes) -> Batch:
            inputs = self.under_test.data.each_sample[start:]
            batch, seconds = unpack_share(packed, inputs, source.collector)
            self.builder.add(PartialResult(timings={"other_workers": seconds}))
            return batch

        return SharedSamples(source, count, self.box, offer, unpack).batches()

    def _note(self, inputs: list[Array], execution: Execution) -> None:
        self.notes |= dict.fromkeys([*execution.notes, *input_ties.notes(self.under_test, inputs)])
        for name, value in execution.measured.items():
            self.measured[name] = max(value, self.measured.get(name, value))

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
