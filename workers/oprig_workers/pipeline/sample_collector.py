"""Collects what the judge needs for each sample: its references, and the TOSA graphs' outputs."""

import sys
from collections.abc import Sequence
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
from oprig_workers.programs.groups import Groups
from oprig_workers.runners.protocol import Launch, RunnerSession
from oprig_workers.runners.sessions import run_from_reset
from oprig_workers.tensors.arrays import Array

WAIVED = "Once quantized, the model returns what it wrote to {}, and leaves that input as it was."

Run = tuple[list[Array], list[Array]]
"""This has a sample's inputs, and the program's outputs as the runner gave them."""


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
        # Only a trace shows how much memory a sample takes, and state needs them in turn.
        tracer = None if launch.carries_state else self._tracer
        self._groups = Groups(self._collect, tracer.elements if tracer else lambda: sys.maxsize)

    @property
    def group_size(self) -> int:
        return self._groups.size or 1

    def samples(self, runs: Sequence[Run]) -> list[Sample]:
        return list(self._groups.map(runs))

    def _collect(self, runs: Sequence[Run]) -> list[Sample]:
        under_test, group = self._under_test, [inputs for inputs, _ in runs]
        oracle, got = under_test.oracle, [under_test.read(outputs) for _, outputs in runs]
        if isinstance(oracle, list):
            return [
                Sample(inputs, own, SampleReferences(self._with_rounding(oracle, inputs, own)), raw)
                for (inputs, raw), own in zip(runs, got, strict=True)
            ]
        traced, fault = None, None
        try:
            traced = self._tracer.trace(list(map(under_test.feed, group))) if self._tracer else None
        except Fault as error:
            if len(runs) > 1:
                raise
            fault = str(error)
        answers = oracle.answers(group, got, traced.trace if traced else None)
        lowered = traced.outputs if traced and traced.in_integers else [None] * len(runs)
        return [self._sample(*row, fault) for row in zip(runs, got, answers, lowered, strict=True)]

    def _sample(
        self,
        run: Run,
        got: list[Array],
        answers: SampleReferences,
        lowered: list[Array] | None,
        fault: str | None,
    ) -> Sample:
        (inputs, outputs), every = run, answers.references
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
            lowered=None if lowered is None else list(compress(lowered, kept)),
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
