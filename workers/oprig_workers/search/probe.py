"""A probe compiles and runs a changed job inside the job that is being diagnosed."""

import gc
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from oprig.capture.mapping import Blob
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig.rules.symptom import Symptom
from oprig_workers.internals import private
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import Stage
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.context import JobContext
from oprig_workers.pipeline.execute import execute
from oprig_workers.pipeline.result_builder import ResultBuilder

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
    """This is the last stage that it reached."""
    rejected: bytes | None
    """Vela or the model converter stopped on this TOSA graph."""


def probe(
    job: Job,
    context: JobContext,
    blobs: Mapping[str, Blob] | None = None,
    *,
    is_whole_job: bool = False,
) -> Probe:
    """`blobs` are those that the original job does not have.

    A part of a job is held to no budget, and would only crowd the cache.
    """
    context.on_try()
    # The supervisor never sees this builder, so a crash here changes no verdict.
    own, builder, given = context.folder, ResultBuilder(), list[bytes]()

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
        # A worker for TFLite has no ExecuTorch to watch.
        for back_end in () if job.program else private.BACK_END_CALLS:
            watching.enter_context(private.around(back_end, noting))
        cache = context.cache if is_whole_job else replace(context.cache, most_bytes=0)
        try:
            execute(job, replace(context, folder=folder, cache=cache), builder)
        except Stop as stop:
            builder.add(PartialResult(findings=[stop.finding]))
    gc.collect()
    findings = [one for one in builder.found.findings if is_whole_job or one.cause != "budget"]
    result = builder.found.model_copy(update={"findings": findings}).conclude(job, {})
    return Probe(result, Symptom.of(result), builder.progress.stage, given[0] if given else None)
