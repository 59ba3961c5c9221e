"""Runs a few nodes from the middle of a job, on the values that PyTorch gives them there."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from oprig.capture.blobs import Blobs
from oprig.diagnosis.editable_job import EditableJob, Values
from oprig.diagnosis.nodes import PlainNode, as_graph, nodes_of, source_of
from oprig.job.ops import is_quantizing
from oprig.job.schema import Job
from oprig_workers.frontends.pytorch.node_values import values_of
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.probe import SETTINGS, Probe, probe
from oprig_workers.tensors.job_data import load_job_data


class Excerpts:
    def __init__(self, job: Job, found: PartialResult, context: JobContext) -> None:
        self.graph = as_graph(job)
        self.nodes = nodes_of(self.graph)
        self._sample = found.samples.worst if found.samples else 0
        self._context = context

    @cached_property
    def values(self) -> Values:
        """Returns every tensor of the job. For a data set, they are those of its worst sample."""
        job_data = load_job_data(self.graph, self._context.folder.blobs)
        one = job_data.with_inputs(job_data.each_sample[self._sample], {})
        return values_of(self.graph, replace(one, calibration=[]))

    def results_of(self, node: PlainNode) -> list[str]:
        """Returns the node's results that the job uses."""
        used = [
            *(r for later in self.nodes for r in later.uses),
            *map(str, self.graph.outputs or ()),
        ]
        return [r for r in dict.fromkeys(used) if source_of(r) == node.name] or [node.reference]

    def run(self, inside: Collection[str], last: Sequence[PlainNode]) -> Probe:
        """Runs the nodes named in `inside`, with the results of `last` as the outputs."""
        editable = self._excerpt(EditableJob.of(self.graph, self.values), inside, last)
        return self._run(editable)

    def run_apart(self, nodes: Sequence[PlainNode]) -> Probe:
        """Runs each node on inputs of its own, all in one program."""
        whole = EditableJob.of(self.graph, self.values)
        return self._run(EditableJob.beside([self._excerpt(whole, [s.name], [s]) for s in nodes]))

    def _excerpt(
        self, whole: EditableJob, inside: Collection[str], last: Sequence[PlainNode]
    ) -> EditableJob:
        # In a model that is already quantized, a node needs the quantizing nodes around it.
        kept = {*inside, *(node.name for node in self.nodes if is_quantizing(node.op))}
        outputs = [self._dequantized(r) for node in last for r in self.results_of(node)]
        outside = [r for node in whole.nodes for r in node.uses if source_of(r) not in kept]
        computed = [reference for reference in outside if reference not in whole.operands]
        return replace(whole, outputs=outputs).with_inputs_for(computed, self.values)

    def _dequantized(self, reference: str) -> str:
        for node in self.nodes:
            if is_quantizing(node.op) and node.uses[:1] == [reference]:
                reference = node.reference
        return reference

    def _run(self, editable: EditableJob) -> Probe:
        blobs = Blobs()
        fields = editable.to_job(blobs) | SETTINGS | {"samples": None}
        # A poor quantization of a part says nothing of a compiler.
        fields["tolerance"] = {"frobenius": None, "cosine": None}
        return probe(Job.parse(fields), self._context, blobs)
