"""The failing job that `shrink`, `explain` and `repro` start from: in a file, or on a service."""

import argparse
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from oprig.cli import models
from oprig.cli.connect import add_server, converse
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.requests import plain_fields
from oprig.diagnosis.trials import require_failure
from oprig.diagnosis.worst_sample import on_worst_sample
from oprig.errors import NotFailing, NotFound, SuiteError
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.spelling import quote, unknown
from oprig.suites.loading import Suite

T = TypeVar("T")

JOB_ID = re.compile(r"(?:.*/#/jobs/)?(job-[0-9a-f]+)")


@dataclass(frozen=True)
class Subject:
    job: Job
    job_id: str | None = None


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs=1, metavar="JOB", help="a suite file, a .pt2, or a job's id")
    parser.add_argument("--name", help="which job of a suite file that has several")
    models.add_model_arguments(parser)
    add_server(parser)


def work_on(
    arguments: argparse.Namespace,
    work: Callable[[AsyncClient, Subject], Awaitable[T]],
    *,
    or_whole: bool = False,
) -> T:
    """A file is checked before any service is started. Of a data set, the worst sample is taken."""
    (given,) = arguments.files

    async def work_on_one_sample(client: AsyncClient, subject: Subject) -> T:
        job = await on_worst_sample(client, subject.job, or_whole=or_whole)
        return await work(client, replace(subject, job=job))

    found = None if Path(given).exists() else JOB_ID.fullmatch(given)
    if found:
        if not arguments.server:
            raise SuiteError(f"{found[1]} is a job's id, so name its service with --server")

        async def fetch(client: AsyncClient) -> T:
            return await work_on_one_sample(client, await _stored(client, found[1]))

        return converse(arguments.server, 1, fetch)
    if not Path(given).suffix and not Path(given).exists():
        raise SuiteError(
            f"{quote(given)} is neither a file nor a job's id, as in job-1f0c2a9e7b3d4c55"
        )
    only_target = arguments.target and not models.is_model(Path(given))
    suite = models.load_files(
        argparse.Namespace(**vars(arguments) | {"target": None}) if only_target else arguments
    )
    job = _choose(suite, given, arguments.name, arguments.target if only_target else None)
    plain_fields(job)

    async def upload(client: AsyncClient) -> T:
        for digest in set(job.blobs.values()) & suite.blobs.keys():
            await client.upload(suite.blobs[digest])
        return await work_on_one_sample(client, Subject(job))

    return converse(arguments.server, 1, upload)


async def _stored(client: AsyncClient, job_id: str) -> Subject:
    try:
        record = await client.get(job_id)
    except NotFound as error:
        raise NotFailing(str(error)) from None
    require_failure(record)
    return Subject(Job.parse(record.job), record.id)


def _choose(suite: Suite, path: str, name: str | None, targets: list[str] | None) -> Job:
    jobs = [job for _, job in suite.run.expand(Limits.from_environment())]
    names = dict.fromkeys(job.case_name for job in jobs)
    if name is not None and name not in names:
        raise SuiteError(f"{path}: {unknown('job', name, names)}")
    jobs = [job for job in jobs if name in (None, job.case_name)]
    choices = dict.fromkeys(job.target or job.named_target.name for job in jobs)
    jobs = [job for job in jobs if not targets or {job.target, job.named_target.name} & {*targets}]
    if not jobs:
        raise SuiteError(f"{path}: its targets are {', '.join(choices)}")
    if jobs[1:]:
        several = len({job.case_name for job in jobs}) > 1
        way = "--name" if several else "--target" if len(choices) > 1 and not targets else "its id"
        raise SuiteError(f"{path} holds {len(jobs)} such jobs; choose one with {way}")
    return jobs[0]
