"""Finds the failing job that `shrink`, `explain` and `repro` start from."""

import argparse
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from oprig.cli.connect import with_service
from oprig.cli.one_job import find_job
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.requests import plain_fields
from oprig.diagnosis.trials import require_failure
from oprig.diagnosis.worst_sample import on_worst_sample
from oprig.errors import NotFailing, NotFound
from oprig.job.schema import Job

T = TypeVar("T")


@dataclass(frozen=True)
class FailingJob:
    job: Job
    job_id: str | None = None


def work_on(
    arguments: argparse.Namespace,
    work: Callable[[AsyncClient, FailingJob], Awaitable[T]],
    *,
    or_whole: bool = False,
) -> T:
    """A file is checked before any service is started. Of a data set, the worst sample is taken.

    With `or_whole`, a job that cannot be taken apart here is taken as it is.
    """

    async def work_on_one_sample(client: AsyncClient, subject: FailingJob) -> T:
        job = await on_worst_sample(client, subject.job, or_whole=or_whole)
        return await work(client, replace(subject, job=job))

    if isinstance(found := find_job(arguments), str):

        async def fetch(client: AsyncClient) -> T:
            return await work_on_one_sample(client, await _stored(client, found))

        return with_service(arguments.server, 1, fetch)
    job, blobs = found
    plain_fields(job, or_tflite=or_whole)

    async def upload(client: AsyncClient) -> T:
        for data in blobs.values():
            await client.upload(data)
        return await work_on_one_sample(client, FailingJob(job))

    return with_service(arguments.server, 1, upload, tflite=job.is_tflite)


async def _stored(client: AsyncClient, job_id: str) -> FailingJob:
    try:
        record = await client.get(job_id)
    except NotFound as error:
        raise NotFailing(str(error)) from None
    require_failure(record)
    return FailingJob(Job.parse(record.job), record.id)
