"""Collects what the judge needs for each sample: its references, and the TOSA graphs' outputs."""

from dataclasses import replace
from itertools import compress

from oprig_simulators import Fault
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging.reference import (
    Reference,
    Sample,
    SampleReferences,
    expecting,
    on_demand,
)
from oprig_workers.pipeline.launching import RunnerChoice
from oprig_workers.pipeline.tracing import Tracer
from oprig_workers.runners.protocol import Launch, RunnerSession
from oprig_workers.runners.sessions import run_from_reset
from oprig_workers.tensors.arrays import Array

WAIVED = "Once quantized, the model returns what it wrote to {}, and leaves that input as it was."


class SampleCollector:
    """Takes the samples of a job in order."""

    def __init__(
        self,
        under_test: ProgramUnderTest,
        launch: Launch,
        choice: RunnerChoice,
        device: RunnerSession,
    ) -> None:
        self._under_test, self._choice, self._device = under_test, choice, device
        job = launch.job
        in_integers = job.is_quantized or job.canonical_target.npu
        self._tracer = Tracer(under_test, launch) if in_integers and not job.program else None

    def sample(self, inputs: list[Array], outputs: list[Array]) -> Sample:
        """`outputs` are the program's, as the runner gave them."""
        oracle, got = self._under_test.oracle, self._under_test.read(outputs)
        if isinstance(oracle, list):
            references = SampleReferences(self._with_rounding(oracle, inputs, got))
            return Sample(inputs, got, references, outputs)
        traced, fault = None, None
        try:
            traced = self._tracer.trace(self._under_test.feed(inputs)) if self._tracer else None
        except Fault as error:
            fault = str(error)
        answers = oracle.answers(inputs, got, traced.trace if traced else None)
        every = answers.references
        # The writes come last, whatever else a program gives.
        kept = [*[True] * (len(got) - len(every)), *(not one.waived for one in every)][-len(got) :]
        judged = [one for one in every if not one.waived]
        answers = replace(
            answers,
            references=expecting(judged, self._under_test.data.expected),
            notes=[*answers.notes, *(WAIVED.format(one.writes) for one in every if one.waived)],
        )
        return Sample(
            inputs,
            list(compress(got, kept)),
            answers,
            outputs,
            lowered=list(compress(traced.outputs, kept)) if traced and traced.in_integers else None,
            tosa_fault=fault,
            same_kernels=not self._choice.runs_firmware,
        )

    def _with_rounding(
        self, references: list[Reference], inputs: list[Array], got: list[Array]
    ) -> list[Reference]:
        """Without a model, the program itself shows how far the rounding of floats moves it."""
        if self._under_test.program.format != "pte":
            return references
        from oprig_workers.frontends.pytorch.rounding import of_program

        def run(nudged: list[Array]) -> list[Array]:
            return self._under_test.read(run_from_reset(self._device, nudged).outputs)

        moved = on_demand(lambda: of_program(run, self._under_test.feed(inputs), got), len(got))
        if len(references) != len(got):
            return references
        return [replace(one, rounding=own) for one, own in zip(references, moved, strict=True)]
