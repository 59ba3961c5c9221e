"""What the judge needs of each sample: its references, and what the TOSA graphs make of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from oprig_simulators import Fault
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.reference import Answers, Reference, Sample, expecting, on_demand
from oprig_workers.pipeline.launching import Choice
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pipeline.tracing import Tracer
from oprig_workers.runners.protocol import Launch

WAIVED = "Once quantized, the model returns what it wrote to {}, and leaves that input as it was."


class Evidence:
    """Takes the samples of a job in order."""

    def __init__(
        self, subject: Subject, launch: Launch, choice: Choice, expected: Sequence[Array] | None
    ) -> None:
        self._subject, self._launch, self._choice, self._expected = (
            subject,
            launch,
            choice,
            expected,
        )
        job = launch.job
        in_integers = job.is_quantized or job.canonical_target.npu
        self._tracer = Tracer(subject, launch) if in_integers and not job.program else None

    def sample(self, inputs: list[Array], outputs: list[Array]) -> Sample:
        """`outputs` are the program's, as the runner gave them."""
        oracle, got = self._subject.oracle, self._subject.among(outputs)
        if isinstance(oracle, list):
            return Sample(inputs, got, Answers(self._with_rounding(oracle, inputs, got)))
        traced, fault = None, None
        try:
            traced = self._tracer.trace(self._subject.feed(inputs)) if self._tracer else None
        except Fault as error:
            fault = str(error)
        answers = oracle.answers(inputs, got, traced.trace if traced else None)
        every = answers.references
        # The writes come last, whatever else a program gives.
        kept = [*[True] * (len(got) - len(every)), *(not one.waived for one in every)][-len(got) :]
        answers = replace(
            answers,
            references=expecting([one for one in every if not one.waived], self._expected),
            notes=[*answers.notes, *(WAIVED.format(one.writes) for one in every if one.waived)],
        )
        return Sample(
            inputs,
            list(compress(got, kept)),
            answers,
            lowered=list(compress(traced.outputs, kept)) if traced and traced.in_integers else None,
            tosa_fault=fault,
            same_kernels=self._choice.executed != "firmware",
        )

    def _with_rounding(
        self, references: list[Reference], inputs: list[Array], got: list[Array]
    ) -> list[Reference]:
        """Without a model, the program itself shows how far the rounding of floats moves it."""
        if self._launch.program.format != "pte":
            return references
        from oprig_workers.pytorch.rounding import of_program

        def run(nudged: list[Array]) -> list[Array]:
            execution = self._choice.runner.run(replace(self._launch, inputs=nudged))
            return self._subject.among(execution.outputs)

        moved = on_demand(lambda: of_program(run, self._subject.feed(inputs), got), len(got))
        if len(references) != len(got):
            return references
        return [replace(one, rounding=own) for one, own in zip(references, moved, strict=True)]
