"""A few steps from the middle of a job, fed the values that PyTorch gives them there."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from oprig.capture.blobs import Blobs
from oprig.diagnosis.specimen import Specimen, Values
from oprig.diagnosis.steps import PlainStep, as_graph, source_of, steps_of
from oprig.job.ops import is_quantizing
from oprig.job.schema import Job
from oprig_workers.cases.case import build_case
from oprig_workers.explaining.probes import SETTINGS, Probe, probe
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pytorch.step_values import values_of


class Excerpts:
    def __init__(self, job: Job, facts: Facts, bench: Bench) -> None:
        self.graph = as_graph(job)
        self.steps = steps_of(self.graph)
        self._sample = facts.samples.worst if facts.samples else 0
        self._bench = bench

    @cached_property
    def values(self) -> Values:
        """Of a data set, on its worst sample."""
        case = build_case(self.graph, self._bench.folder.blobs)
        one = case.with_inputs(case.each_sample[self._sample], {})
        return values_of(self.graph, replace(one, calibration=[]))

    def results_of(self, step: PlainStep) -> list[str]:
        """Those that the job uses."""
        used = [
            *(r for later in self.steps for r in later.uses),
            *map(str, self.graph.outputs or ()),
        ]
        return [r for r in dict.fromkeys(used) if source_of(r) == step.name] or [step.reference]

    def run(self, inside: Collection[str], last: Sequence[PlainStep]) -> Probe:
        """The steps of these names, with the results of `last` as the outputs."""
        specimen = self._excerpt(Specimen.of(self.graph, self.values), inside, last)
        return self._run(specimen)

    def run_apart(self, steps: Sequence[PlainStep]) -> Probe:
        """Each on inputs of its own, all in one program."""
        whole = Specimen.of(self.graph, self.values)
        return self._run(Specimen.beside([self._excerpt(whole, [s.name], [s]) for s in steps]))

    def _excerpt(
        self, whole: Specimen, inside: Collection[str], last: Sequence[PlainStep]
    ) -> Specimen:
        # In a model that is already quantized, a step needs the quantizing steps around it.
        kept = {*inside, *(step.name for step in self.steps if is_quantizing(step.op))}
        outputs = [self._dequantized(r) for step in last for r in self.results_of(step)]
        outside = [r for step in whole.steps for r in step.uses if source_of(r) not in kept]
        computed = [reference for reference in outside if reference not in whole.operands]
        return replace(whole, outputs=outputs).with_inputs_for(computed, self.values)

    def _dequantized(self, reference: str) -> str:
        for step in self.steps:
            if is_quantizing(step.op) and step.uses[:1] == [reference]:
                reference = step.reference
        return reference

    def _run(self, specimen: Specimen) -> Probe:
        blobs = Blobs()
        fields = specimen.to_job(blobs) | SETTINGS | {"samples": None}
        # A poor quantization of a part says nothing of a compiler.
        fields["tolerance"] = {"frobenius": None, "cosine": None}
        return probe(Job.parse(fields), self._bench, blobs)
