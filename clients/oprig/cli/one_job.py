"""Finds the one job that a command starts from, in a file or on a service."""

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
    """For a job that is on the service, this returns its id."""
    (given,) = arguments.files
    if found := None if Path(given).exists() else JOB_ID.fullmatch(given):
        if not arguments.server:
            raise SuiteError(f"{found[1]} is a job's id, so name its service with --server")
        if flags := models.given_flags(arguments) + (["--name"] if arguments.name else []):
            raise SuiteError(
                f"{found[1]}: {flags[0]} does not apply: a stored job is taken as it is"
            )
        return found[1]
    if not Path(given).suffix and not Path(given).exists():
        raise SuiteError(
            f"{quote(given)} is neither a file nor a job's id, as in job-1f0c2a9e7b3d4c55"
        )
    for flag in ("target", "board"):
        if len(values := getattr(arguments, flag) or ()) > 1:
            raise SuiteError(f"this command takes one job, so give one --{flag}, not {len(values)}")
    target = board = None
    if not models.is_model(Path(given)):
        # For a suite, these two choose among its jobs.
        (target,), (board,) = arguments.target or [None], arguments.board or [None]
        arguments = argparse.Namespace(**vars(arguments) | {"target": None, "board": None})
    suite = models.load_files(arguments)
    job = _choose(suite, given, arguments.name, target, board)
    return Captured(job, {d: suite.blobs[d] for d in job.blobs.values() if d in suite.blobs})


def _choose(
    suite: Suite, path: str, name: str | None, target: str | None, board: str | None
) -> Job:
    jobs = [job for _, job in suite.run.expand(Limits.from_environment())]
    names = dict.fromkeys(job.case_name for job in jobs)
    if name is not None and name not in names:
        raise SuiteError(f"{path}: {unknown('job', name, names)}")
    jobs = [job for job in jobs if name in (None, job.case_name)]
    if board is not None:
        boards = dict.fromkeys(filter(None, map(_board_of, jobs)))
        if board not in boards:
            listed = f"its boards are {', '.join(boards)}" if boards else "it names no board"
            raise SuiteError(f"{path}: --board chooses among a suite's jobs, and {listed}")
        jobs = [job for job in jobs if _board_of(job) == board]
    targets = dict.fromkeys(job.target or job.named_target.name for job in jobs)
    jobs = [job for job in jobs if target is None or target in (job.target, job.named_target.name)]
    if not jobs:
        raise SuiteError(f"{path}: its targets are {', '.join(targets)}")
    if jobs[1:]:
        raise SuiteError(f"{path} holds {len(jobs)} such jobs; choose one with {_way(jobs)}")
    return jobs[0]


def _way(jobs: list[Job]) -> str:
    """Names the flag that tells these jobs apart."""
    ways = {
        "--name": {job.case_name for job in jobs},
        "--board": set(filter(None, map(_board_of, jobs))),
        "--target": {job.named_target.name for job in jobs},
    }
    return next((flag for flag, values in ways.items() if len(values) > 1), "its id")


def _board_of(job: Job) -> str | None:
    return job.board_row.label if job.board_row else None
