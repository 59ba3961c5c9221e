"""Looks for settings with which a float `.tflite` quantizes well. It needs no torch."""

from collections.abc import Iterator

from oprig.job.change import Candidate, Change
from oprig.job.schema import Job
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.trying import first_passing


def advise_on_tflite(job: Job, found: PartialResult, context: JobContext) -> list[Change]:
    took_s = sum(found.timings.values())
    return list(filter(None, [first_passing(job, _candidates(job), context, took_s)]))


def _candidates(job: Job) -> Iterator[Candidate]:
    """Yields the cheapest for the device first."""
    settings = job.quantization
    assert settings is not None
    if settings.calibration:
        summary = "Calibrate on data that is more like the inputs, or on the inputs themselves."
        yield Candidate(summary, {"quantize": {"calibration": None}})
    if not settings.per_channel:
        yield Candidate(
            "The channels of a weight share one scale.", {"quantize": {"per_channel": True}}
        )
    if settings.scheme == "int8":
        yield Candidate("The model needs 16 bits.", {"quantize": {"scheme": "16a8w"}})
