"""Reduces a job with a data set to the same program, run on its worst sample alone."""

import io
from dataclasses import replace

import numpy as np

from oprig.capture.blobs import Blobs
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.editable_job import EditableJob, read_values
from oprig.diagnosis.nodes import as_graph
from oprig.diagnosis.requests import plain_fields
from oprig.diagnosis.trials import require_failure, verdict_on
from oprig.errors import NotFailing
from oprig.job.schema import Job
from oprig.protocol.result import Result

ABOUT_ALL = {"min_accuracy", "max_accuracy_drop"}


async def on_worst_sample(client: AsyncClient, job: Job, *, or_whole: bool) -> Job:
    """`or_whole` gives the job as it is where no one sample shows its failure."""
    if job.samples is None or (or_whole and job.is_tflite):
        return job
    graph = as_graph(Job.parse(plain_fields(job)))
    record = await verdict_on(client, graph.to_json() | {"keep_values": True})
    result, _ = require_failure(record)
    if reason := _needs_all(job, result):
        if or_whole:
            return job
        raise NotFailing(f"{reason} ({result.message}); `oprig explain` takes them all")
    if "values.npz" not in result.artifacts:
        raise NotFailing(f"the job fails before PyTorch has evaluated it: {result.message}")

    values = read_values(await client.artifact(record, "values.npz"))
    fed = [operand.location for operand in graph.plan.operands if not operand.tensor.constant]
    editable, changed = EditableJob.of(graph, values), {}
    for number, (_, position, *indices) in enumerate(fed):
        key = f"${position}" + "".join(f"[{index}]" for index in indices)
        # A job that fails before it runs leaves its own inputs in these files.
        worst = np.load(io.BytesIO(await client.artifact(record, f"input{number}.npy")))
        drawn = tuple(array for name, array in values.items() if name.startswith(f"{key} "))
        name = next(n for n, operand in editable.operands.items() if operand.array is values[key])
        changed[name] = replace(editable.operands[name], array=worst, samples=drawn)
    settings = {name: value for name, value in editable.settings.items() if name != "samples"}
    settings["expect"] = graph.expect.model_dump(exclude=ABOUT_ALL, exclude_unset=True)
    if graph.quantization:
        settings["quantize"] = graph.quantization.to_json()
    alone = replace(editable, operands=editable.operands | changed, settings=settings)
    fields = alone.to_job(blobs := Blobs())
    for data in blobs.values():
        await client.upload(data)
    return Job.parse(fields)


def _needs_all(job: Job, result: Result) -> str | None:
    if result.cause == "quantization":
        return "this needs one sample that fails, and the job fails over its samples as a whole"
    if job.is_ordered and result.cause in ("mismatch", "run"):
        return "this runs one sample alone, and an ordered sample needs those before it"
    return None
