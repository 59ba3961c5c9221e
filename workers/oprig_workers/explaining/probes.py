"""A part of a job, compiled and run as a job of its own."""

import gc
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from oprig.diagnosis.steps import as_graph, needed, returning_writes, steps_of, without_lost_layers
from oprig.job.schema import Job
from oprig.protocol.result import Output, Result
from oprig.rules.symptom import Symptom
from oprig_workers.internals import private
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.progress import Stage
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.execute import execute
from oprig_workers.pipeline.journal import Journal

SETTINGS: dict[str, Any] = {
    "explain": False,
    "keep_values": False,
    "cross_check": False,
    "measure_noise": True,
    "xfail": None,
    "expect": {"delegates": "any"},
}


@dataclass(frozen=True)
class Probe:
    result: Result
    symptom: Symptom | None
    stage: Stage
    """The last that it reached."""
    rejected: bytes | None
    """The TOSA graph on which Vela or the model converter stopped."""


class Prober:
    """The inputs stay where they are in every part, so each keeps its values."""

    def __init__(self, job: Job, outputs: Sequence[Output], bench: Bench) -> None:
        graph = returning_writes(as_graph(job), outputs)
        self.steps = steps_of(graph)
        self.outputs = list(map(str, graph.outputs or ()))
        self._bench = bench
        self._fields = graph.to_json() | SETTINGS
        if graph.samples:
            # A part gives no scores for the model's classes.
            self._fields["samples"] = graph.samples.to_json() | {"classes": None}
        self._seen: dict[tuple[object, ...], Probe] = {}

    def run(self, outputs: Sequence[str], **changes: str) -> Probe:
        """`changes` are to the job's `runner` or `target`."""
        key = (*changes.items(), *outputs)
        if key not in self._seen:
            graph = [step.to_json() for step in needed(self.steps, outputs) or self.steps[:1]]
            fields = self._fields | {"graph": graph, "outputs": [*outputs]} | changes
            self._seen[key] = probe(Job.parse(without_lost_layers(fields)), self._bench)
        return self._seen[key]


def probe(
    job: Job, bench: Bench, blobs: Mapping[str, bytes] | None = None, *, must_fit: bool = False
) -> Probe:
    """`blobs` are those that the job on the bench does not have."""
    # A journal of its own, which the supervisor never sees: a crash here changes no verdict.
    own, journal, given = bench.folder, Journal(), list[bytes]()

    def noting(back_end: Any, tosa: bytes, *args: Any, **kwargs: Any) -> Any:
        given.append(bytes(tosa))
        compiled = back_end(tosa, *args, **kwargs)
        given.pop()
        return compiled

    with JobFolder(own.root / "probe").in_use() as folder, ExitStack() as watching:
        shutil.copytree(own.blobs, folder.blobs, copy_function=os.link, dirs_exist_ok=True)
        for digest, data in (blobs or {}).items():
            if not (folder.blobs / digest).exists():
                (folder.blobs / digest).write_bytes(data)
        for back_end in private.BACK_END_CALLS:
            watching.enter_context(private.around(back_end, noting))
        no_cache = replace(bench.cache, most_bytes=0)
        try:
            execute(job, replace(bench, folder=folder, cache=no_cache), journal)
        except Stop as stop:
            journal.add(Facts(findings=[stop.finding]))
    gc.collect()
    # A board that is too small would stand in front of the numbers.
    findings = [one for one in journal.facts.findings if must_fit or one.cause != "budget"]
    result = journal.facts.model_copy(update={"findings": findings}).conclude(job, {})
    return Probe(result, Symptom.of(result), journal.progress.stage, given[0] if given else None)
