"""Detects a model that was calibrated on the very data that it is checked on."""

from collections.abc import Iterable
from hashlib import blake2b

from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.job_data import JobData

ON_THE_INPUT = (
    "The model was calibrated on the one sample that it was checked on, so this result tells "
    "nothing about its accuracy. Give it `quantize.calibration`, and `samples` to check."
)
ON_THE_SAMPLES = (
    "The model was calibrated on the samples that it was checked on, so it may do worse on others. "
    "Give it separate data as `quantize.calibration`."
)


def describe_calibration(job_data: JobData) -> PartialResult:
    samples = job_data.each_sample
    seen = set(map(_digest, job_data.calibration))
    if len(samples) == 1:
        if seen == {_digest(samples[0])}:
            return PartialResult(calibrated_on="input", notes=[ON_THE_INPUT])
    # A few samples, such as frames of silence, may be in both sets by chance.
    elif 2 * len(seen.intersection(map(_digest, samples))) >= min(len(seen), len(samples)):
        return PartialResult(calibrated_on="samples", notes=[ON_THE_SAMPLES])
    return PartialResult(calibrated_on="calibration")


def _digest(sample: Iterable[Array]) -> bytes:
    return blake2b(b"".join(array.tobytes() for array in sample), digest_size=16).digest()
