"""Runs a job's graph as far as some of its nodes, and remembers each outcome."""

from collections.abc import Sequence

from oprig.diagnosis.nodes import as_graph, needed, nodes_of, returning_writes, without_lost_layers
from oprig.job.schema import Job
from oprig.protocol.result import Output
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.probe import SETTINGS, Probe, probe


class Prober:
    """The inputs stay where they are in every part, so each keeps its values."""

    def __init__(self, job: Job, outputs: Sequence[Output], context: JobContext) -> None:
        graph = returning_writes(as_graph(job), outputs)
        self.nodes = nodes_of(graph)
        self.outputs = list(map(str, graph.outputs or ()))
        self._context = context
        self._fields = graph.to_json() | SETTINGS
        if graph.samples:
            # A part gives no scores for the model's classes.
            self._fields["samples"] = graph.samples.to_json() | {
                "classes": None,
                "metric": "accuracy",
            }
        self._seen: dict[tuple[object, ...], Probe] = {}

    def run(self, outputs: Sequence[str], **changes: str) -> Probe:
        """`changes` may replace the job's `runner` or `target`."""
        key = (*changes.items(), *outputs)
        if key not in self._seen:
            graph = [node.to_json() for node in needed(self.nodes, outputs) or self.nodes[:1]]
            fields = self._fields | {"graph": graph, "outputs": [*outputs]} | changes
            self._seen[key] = probe(Job.parse(without_lost_layers(fields)), self._context)
        return self._seen[key]
