"""Runs a job again with each candidate change, until one passes."""

import time
from collections.abc import Iterable

from oprig.job.change import TRIAL, Candidate, Change, Fields, changed
from oprig.job.schema import Job
from oprig.protocol.result import Result
from oprig_workers.judging.expectations import check_delegation
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.probe import probe

ANY_DELEGATES: Fields = {"expect": {"delegates": "any", "host_ops": {}}}


def first_passing(
    job: Job, candidates: Iterable[Candidate], context: JobContext, took_s: float
) -> Change | None:
    """`took_s` is how long the job itself took. No try begins that the deadline might cut off."""
    for candidate in candidates:
        if not has_time(context, took_s):
            break
        if change := try_change(job, candidate, context):
            return change
    return None


def has_time(context: JobContext, took_s: float) -> bool:
    return time.monotonic() + 2 * took_s < context.deadline


def try_change(job: Job, candidate: Candidate, context: JobContext) -> Change | None:
    return as_change(job, candidate, run_with(job, candidate, context))


def run_with(job: Job, candidate: Candidate, context: JobContext) -> Result:
    """The whole job is run, with its own data, runner and tolerance.

    Its program stays in the cache, for when the user takes the change.
    """
    other = changed(changed(job, candidate.fields), ANY_DELEGATES | TRIAL)
    return probe(other, context, is_whole_job=True).result


def as_change(job: Job, candidate: Candidate, result: Result) -> Change | None:
    """Returns None unless the job has passed with the candidate."""
    fields = candidate.fields
    if result.verdict != "pass":
        return None
    if _moves_ops(changed(job, fields), result):
        fields = fields | ANY_DELEGATES
    how = ", with nothing delegated" if result.executed == "kernels" else ""
    summary = f"{candidate.summary} The job was run so, and passed{how}."
    return Change.of(job, summary, fields, tried=True)


def _moves_ops(job: Job, result: Result) -> bool:
    """This is true if the job's own `expect` would fail for what is now on the CPU."""
    delegation = result.delegation
    return bool(delegation and any(check_delegation(job, delegation.count, delegation.host_ops)))
