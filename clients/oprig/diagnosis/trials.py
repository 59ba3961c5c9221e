"""Sends a job again, to see it fail and to take its tensors."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from oprig.capture.blobs import Blobs
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.editable_job import EditableJob, Values, read_values
from oprig.diagnosis.nodes import as_graph, returning_writes
from oprig.diagnosis.patterns import pattern_of
from oprig.diagnosis.requests import plain_fields
from oprig.errors import NotFailing, OprigError, ServiceError
from oprig.job.draw import GraphPattern
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.rules.symptom import Symptom

ABOUT_EXPECTATIONS = ("delegation", "budget")
TRIAL = {"measure_noise": True, "keep_values": True, "diagnose": False}


@dataclass(frozen=True)
class Failure:
    editable: EditableJob
    values: Values
    result: Result
    symptom: Symptom

    @property
    def pattern(self) -> GraphPattern:
        graph = Job.parse(self.editable.to_job(Blobs()))
        return pattern_of(graph, {**self.values, **self.editable.inputs})


async def verdict_on(
    client: AsyncClient, job: dict[str, Any], progress: Callable[[JobRecord], None] | None = None
) -> JobRecord:
    """Runs a job to its end, and cancels it if the caller is interrupted."""
    record = await client.submit(job)
    try:
        record = await client.wait_job(record, progress=progress)
    except asyncio.CancelledError:
        with suppress(OprigError):
            await client.cancel(record)
        raise
    if record.result is None:
        raise ServiceError(f"the job {record.id} was cancelled")
    return record


def require_failure(record: JobRecord) -> tuple[Result, Symptom]:
    result = record.result
    if result is None:
        raise NotFailing(f"the job {record.id} is {record.state}, so it has no verdict")
    if symptom := Symptom.of(result):
        return result, symptom
    if result.cause is None:
        raise NotFailing(f"the job does not fail: {result.message}")
    error = NotFailing if result.cause == "invalid_job" else ServiceError
    raise error(f"the job does not fail, but ends in error/{result.cause}: {result.message}")


async def examine(client: AsyncClient, job: Job, labels: dict[str, str]) -> Failure:
    """Sees the job fail, and takes its tensors."""
    graph = as_graph(Job.parse(plain_fields(job)))
    asked = TRIAL | {"labels": labels}
    record = await verdict_on(client, graph.to_json() | asked)
    result, symptom = require_failure(record)
    if symptom.cause not in ABOUT_EXPECTATIONS:
        # A part of the graph has other outputs, and other delegates.
        against_expected = graph.expect.outputs and symptom.cause == "mismatch"
        plain = Job.parse(graph.to_json() | {"expect": {"delegates": "any"}})
        graph = returning_writes(plain, result.outputs)
        if against_expected or graph is not plain:
            record = await verdict_on(client, graph.to_json() | asked)
            if against_expected and record.result and record.result.verdict == "pass":
                raise NotFailing("the job agrees with PyTorch, and fails only by `expect.outputs`")
            result, symptom = require_failure(record)
    if "values.npz" not in result.artifacts:
        raise NotFailing(f"the job fails before PyTorch has evaluated it: {result.message}")
    values = read_values(await client.artifact(record, "values.npz"))
    return Failure(EditableJob.of(graph, values), values, result, symptom)
