"""Turns a finished job into what a test sees: a result, a failed assertion, or no verdict."""

from collections.abc import Mapping

from oprig.capture.mapping import Blob
from oprig.errors import InvalidRequest, OprigError
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.reports.checks import model_checks
from oprig.reports.costs import why_slow
from oprig.reports.explanation import details, explain
from oprig.reports.upgrade import on_toolchain


class _AboutJob(Exception):
    def __init__(self, record: JobRecord) -> None:
        super().__init__(record)
        self.record = record

    def __str__(self) -> str:
        record = self.record
        heading = f"{record.outcome}  {record.name}  {record.target} {record.scheme}"
        heading += on_toolchain(record)
        lines = list(map(str, model_checks(record)))
        lines += explain(record.result, record.job) if record.result else []
        if record.result and record.result.checks.speed is False:
            lines += why_slow(record)
        return "\n  ".join([heading, *lines, *details(record), f"job {record.id}"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class CheckFailed(_AboutJob, AssertionError):
    """The thing under test is wrong, or a strict xfail passed. `record` is the job's."""


class NoVerdict(_AboutJob, OprigError):
    """The job ended in an error, or was cancelled. `record` is the job's."""


def result_of(record: JobRecord) -> Result:
    """Returns the result of a finished job, unless a test should stop at it."""
    __tracebackhide__ = True
    if record.result is None or record.result.verdict == "error":
        raise NoVerdict(record)
    if record.failed:
        raise CheckFailed(record)
    return record.result


def require_reference(job: Job, blobs: Mapping[str, Blob]) -> None:
    """A program brings no reference, and a test must not pass on unchecked numbers by oversight."""
    if not job.program or job.runner == "none" or "outputs" in job.expect.model_fields_set:
        return
    if job.reference:
        return
    if job.is_tflite:
        from oprig.capture.headers import read_header  # It loads numpy.

        # Before Vela, TFLite Micro gives the reference.
        if read_header(bytes(blobs[job.program.blob])).target is None:
            return
    if job.samples and not job.samples.classes:
        raise InvalidRequest.at(
            ("samples", "classes"),
            'a compiled program needs the right classes of its samples; give expect={"outputs": '
            "None} to run them and check no number",
        )
    if not job.samples:
        raise InvalidRequest.at(
            ("expect", "outputs"),
            'a compiled program needs the right outputs, as in expect={"outputs": module(*inputs)};'
            " give None to run it and check no number",
        )
