"""The stages `run` and `judge`, which take turns on batches of a job's samples."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from oprig_simulators import Fault
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.judging.accuracy import NotClasses
from oprig_workers.judging.judge import Judge
from oprig_workers.judging.quality import Quality
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.progress import out_of_time
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.cross_check import CrossChecker
from oprig_workers.pipeline.evidence import Evidence
from oprig_workers.pipeline.inspection import within_budgets
from oprig_workers.pipeline.journal import Journal
from oprig_workers.pipeline.launching import Choice
from oprig_workers.pipeline.second_opinions import blame
from oprig_workers.pipeline.subject import Subject
from oprig_workers.runners.protocol import Execution, Launch

# A batch ends at the first of these. If the process is lost, so are the findings of its last batch.
BATCH_S = 0.1
BATCH_BYTES = 2**21
BATCH_SAMPLES = 32

Run = Callable[[list[Array]], Execution]
Batch = list[tuple[list[Array], Execution]]
"""Each sample's inputs, and what the runner made of them."""


@dataclass
class SampleLoop:
    case: Case
    subject: Subject
    launch: Launch
    choice: Choice
    journal: Journal
    measured: dict[str, int] = field(default_factory=dict)
    """The largest of each figure that the runner has given."""

    def run(self) -> Judge:
        job, journal, samples = self.launch.job, self.journal, self.case.each_sample
        judge = Judge(job, Quality(job, self.case.classes, self.subject.input_grids))
        evidence = Evidence(self.subject, self.launch, self.choice, self.case.expected)
        cross_checker = CrossChecker(self.launch, self.choice.name)
        notes, done, kept = dict[str, None](), 0, None
        for batch in self._batches():
            with journal.stage("judge", samples_done=done):
                try:
                    judge.add([evidence.sample(inputs, ran.outputs) for inputs, ran in batch])
                except NotClasses as error:
                    raise Stop("invalid_job", str(error)) from None
                for inputs, execution in batch:
                    notes |= dict.fromkeys(execution.notes)
                    if job.cross_check:
                        cross_checker.add(self.subject.feed(inputs), execution.outputs)
                if (worst := judge.worst_index) >= done:
                    kept = batch[worst - done][1]
                done += len(batch)
                so_far = judge.facts(finished=done == len(samples))
                if kept and (so_far.findings or done == len(samples)):
                    self._keep_arrays(judge, kept, so_far)
                    kept = None
                so_far += blame(job, self.choice.executed, so_far.findings) + cross_checker.facts
                budgets = within_budgets(job, journal.facts, self.measured)
                journal.revise(budgets + Facts(notes=list(notes)) + so_far)
        return judge

    def _batches(self) -> Iterator[Batch]:
        """If a sample stops the job, those before it are still given."""
        samples, done = self.case.each_sample, 0
        with self.journal.stage("run"):
            run = self.choice.start(self.launch)
        while done < len(samples):
            batch, size, began = Batch(), 0, time.monotonic()
            try:
                with self.journal.stage("run", samples_done=done):
                    for inputs in samples[done : done + BATCH_SAMPLES]:
                        execution = self._run_one(run, done + len(batch), inputs)
                        batch.append((inputs, execution))
                        size += sum(array.nbytes for array in (*inputs, *execution.outputs))
                        if size > BATCH_BYTES or time.monotonic() > began + BATCH_S:
                            break
            except Stop as stop:
                yield from filter(None, [batch])
                if self.launch.job.samples and stop.finding.cause == "run":
                    # They take the place of the worst sample's.
                    arrays.save(self.launch.artifacts, "input", samples[done + len(batch)])
                raise
            yield batch
            done += len(batch)

    def _run_one(self, run: Run, number: int, inputs: list[Array]) -> Execution:
        job, began = self.launch.job, time.monotonic()
        try:
            execution = run(self.subject.feed(inputs))
        except Fault as error:
            raise Stop(
                "run", f"in sample {number}, {error}" if job.samples else str(error)
            ) from error
        except Stop as stop:
            if stop.finding.cause == "timeout":
                ours = out_of_time("run", number, time.monotonic() - began, job.timeout_s)
                stop.finding = ours or stop.finding
            elif stop.finding.cause == "run" and job.samples:
                stop.finding = replace(stop.finding, message=f"in sample {number}, {stop}")
            raise
        for name, value in execution.measured.items():
            self.measured[name] = max(value, self.measured.get(name, value))
        return execution

    def _keep_arrays(self, judge: Judge, execution: Execution, facts: Facts) -> None:
        """Those of the worst sample."""
        assert judge.worst is not None
        sample, in_a_data_set = judge.worst.sample, self.launch.job.samples
        fed = zip(self.subject.feed(sample.inputs), sample.inputs, strict=True)
        as_floats = self.subject.as_floats
        kept: dict[str, Sequence[Array | None]] = {
            "input": sample.inputs if in_a_data_set else [],
            "program_input": [a if a is not b else None for a, b in fed],
            "program_output": [
                a if n in as_floats else None for n, a in enumerate(execution.outputs)
            ],
            "output": sample.got,
            "reference": [check.want for check in judge.worst.checks],
        }
        # Over a data set, quantization can fail though no one sample shows it.
        if in_a_data_set or any(one.cause == "quantization" for one in facts.findings):
            references = sample.answers.references
            kept["float"] = [one.original if one.quantized else None for one in references]
        for stem, values in kept.items():
            arrays.save(self.launch.artifacts, stem, values)
