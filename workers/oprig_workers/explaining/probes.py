"""A part of a job, compiled and run as a job of its own."""

import gc
import os
import shutil
import traceback
from collections.abc import Sequence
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
    in_back_end: bool
    """It stopped inside Vela or the model converter."""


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
        self._seen: dict[tuple[str | None, ...], Probe] = {}

    def run(self, outputs: Sequence[str], runner: str | None = None) -> Probe:
        key = (runner, *outputs)
        if key not in self._seen:
            graph = [step.to_json() for step in needed(self.steps, outputs) or self.steps[:1]]
            fields = {"graph": graph, "outputs": [*outputs]} | (
                {"runner": runner} if runner else {}
            )
            self._seen[key] = self._execute(Job.parse(without_lost_layers(self._fields | fields)))
            gc.collect()
        return self._seen[key]

    def _execute(self, job: Job) -> Probe:
        # A journal of its own, which the supervisor never sees: a crash here changes no verdict.
        own, journal, in_back_end = self._bench.folder, Journal(), False
        with JobFolder(own.root / "probe").in_use() as folder:
            shutil.copytree(own.blobs, folder.blobs, copy_function=os.link, dirs_exist_ok=True)
            no_cache = replace(self._bench.cache, most_bytes=0)
            try:
                execute(job, replace(self._bench, folder=folder, cache=no_cache), journal)
            except Stop as stop:
                journal.add(Facts(findings=[stop.finding]))
                in_back_end = _came_from_back_end(stop)
        result = journal.facts.conclude(job, {})
        return Probe(result, Symptom.of(result), journal.progress.stage, in_back_end)


def _came_from_back_end(error: BaseException | None) -> bool:
    while error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(private.is_back_end_call(frame.name) for frame in frames):
            return True
        error = error.__cause__ or error.__context__
    return False
