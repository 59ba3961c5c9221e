"""The one job that a command starts from: in a file, or on a service."""

import argparse
import re
from pathlib import Path

from oprig.capture import Captured
from oprig.cli import models
from oprig.cli.connect import add_server
from oprig.errors import SuiteError
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.spelling import quote, unknown
from oprig.suites.loading import Suite

JOB_ID = re.compile(r"(?:.*/#/jobs/)?(job-[0-9a-f]+)")


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs=1, metavar="JOB", help="a suite, a model, or a job's id")
    parser.add_argument("--name", help="which job of a suite file that has several")
    models.add_model_arguments(parser)
    add_server(parser)


def find_job(arguments: argparse.Namespace) -> Captured | str:
    """Gives the id of a job that is on the service."""
    (given,) = arguments.files
    if found := None if Path(given).exists() else JOB_ID.fullmatch(given):
        if not arguments.server:
            raise SuiteError(f"{found[1]} is a job's id, so name its service with --server")
        return found[1]
    if not Path(given).suffix and not Path(given).exists():
        raise SuiteError(
            f"{quote(given)} is neither a file nor a job's id, as in job-1f0c2a9e7b3d4c55"
        )
    only_target = arguments.target and not models.is_model(Path(given))
    suite = models.load_files(
        argparse.Namespace(**vars(arguments) | {"target": None}) if only_target else arguments
    )
    job = _choose(suite, given, arguments.name, arguments.target if only_target else None)
    return Captured(job, {d: suite.blobs[d] for d in job.blobs.values() if d in suite.blobs})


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
