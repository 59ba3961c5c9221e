"""A part of a job, compiled and run as a job of its own."""

import gc
import os
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from oprig.diagnosis.steps import as_graph, needed, returning_writes, steps_of
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.rules.symptom import Symptom
from oprig_workers.draft import Draft, Stage, Stop
from oprig_workers.execute import execute
from oprig_workers.folder import JobFolder
from oprig_workers.work import Work

# ExecuTorch's calls of Vela and of the model converter.
BACK_END_CALLS = {"vela_compile", "vgf_compile"}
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

    def __init__(self, work: Work) -> None:
        graph = returning_writes(as_graph(work.job), work.draft.outputs)
        self.steps = steps_of(graph)
        self.outputs = list(map(str, graph.outputs or ()))
        self._work = work
        self._fields = graph.to_json() | SETTINGS
        self._seen: dict[tuple[str | None, ...], Probe] = {}

    def run(self, outputs: Sequence[str], runner: str | None = None) -> Probe:
        key = (runner, *outputs)
        if key not in self._seen:
            graph = [step.to_json() for step in needed(self.steps, outputs) or self.steps[:1]]
            fields = {"graph": graph, "outputs": [*outputs]} | (
                {"runner": runner} if runner else {}
            )
            self._seen[key] = self._execute(Job.parse(self._fields | fields))
            gc.collect()
        return self._seen[key]

    def _execute(self, job: Job) -> Probe:
        # A draft of its own, which the supervisor never sees: a crash here changes no verdict.
        own, draft, in_back_end = self._work.folder, Draft(), False
        with JobFolder(own.root / "probe").in_use() as folder:
            shutil.copytree(own.blobs, folder.blobs, copy_function=os.link, dirs_exist_ok=True)
            try:
                cache = replace(self._work.cache, most_bytes=0)
                execute(
                    replace(
                        self._work, job=job, folder=folder, cache=cache, draft=draft, publish=_mute
                    )
                )
            except Stop as stop:
                draft.findings.append(stop.finding)
                in_back_end = _passed_through(stop, BACK_END_CALLS)
        result = draft.conclude(job, {}, {})
        return Probe(result, Symptom.of(result), draft.stage, in_back_end)


def _mute(_: Draft) -> None:
    pass


def _passed_through(error: BaseException | None, functions: set[str]) -> bool:
    while error:
        if any(frame.name in functions for frame in traceback.extract_tb(error.__traceback__)):
            return True
        error = error.__cause__ or error.__context__
    return False
