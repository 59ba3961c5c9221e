"""Loads a job's inputs, constants, calibration data and samples as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from oprig.errors import Location
from oprig.job.schema import Job
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.samples import SampleFile, SampleReader
from oprig_workers.tensors.values import materialize, streams

# No job has this many arguments, so expected outputs never share a stream with one.
EXPECTED_POSITION = 2**31
SAMPLES_POSITION = EXPECTED_POSITION + 1


@dataclass(frozen=True)
class JobData:
    fed: dict[Location, Array]
    """The program takes these, in order."""
    constants: dict[Location, Array]
    calibration: Sequence[list[Array]]
    expected: list[Array] | None
    samples: Sequence[list[Array]] = ()
    classes: Array | None = None
    feedback: Mapping[int, int] = field(default_factory=dict)
    """In the samples and the calibration, each of these inputs keeps its first value."""

    @property
    def inputs(self) -> list[Array]:
        return list(self.fed.values())

    @property
    def each_sample(self) -> Sequence[list[Array]]:
        """Returns the samples that the program is run on."""
        return self.samples or [self.inputs]

    def with_inputs(self, inputs: Sequence[Array], state: Mapping[Location, Array]) -> "JobData":
        fed = dict(zip(self.fed, inputs, strict=True))
        return replace(self, fed=fed, constants={**self.constants, **state})


def load_job_data(job: Job, blobs: Path) -> JobData:
    operands = job.plan.operands
    stream = streams(job, operands)
    fed: dict[Location, Array] = {}
    constants: dict[Location, Array] = {}
    for operand in operands:
        array = materialize(operand.tensor, [job.seed, *stream[operand.location], 0], blobs)
        (constants if operand.tensor.constant else fed)[operand.location] = array
    calibration = [
        [
            materialize(sample[at], [job.seed, *stream[at], number], blobs) if at in sample else own
            for at, own in fed.items()
        ]
        for number, sample in enumerate(job.plan.calibration, 1)
    ]
    expected = [
        materialize(tensor, [job.seed, EXPECTED_POSITION, number, 0], blobs)
        for number, tensor in enumerate(job.expect.outputs or [])
    ]
    samples, classes = _data_set(job, list(fed.values()), blobs)
    seen = calibration or samples[:: job.calibration_stride] or [list(fed.values())]
    return JobData(fed, constants, seen, expected or None, samples, classes, job.feedback)


def _data_set(job: Job, inputs: list[Array], blobs: Path) -> tuple[SampleReader, Array | None]:
    if job.samples is None:
        return SampleReader([], range(0)), None
    tensors = iter(job.samples.inputs)
    stacks = [
        like
        if number in job.feedback
        else SampleFile(next(tensors), [job.seed, SAMPLES_POSITION, number, 0], blobs, like)
        for number, like in enumerate(inputs)
    ]
    given, entropy = job.samples.classes, [job.seed, SAMPLES_POSITION, len(stacks), 0]
    dtype = np.float64 if job.metric == "r2" else np.int64
    classes = materialize(given, entropy, blobs).astype(dtype) if given else None
    return SampleReader(stacks, range(job.samples.count)), classes


def reference_to(at: Location) -> str:
    """Writes a tensor's place as a job does: `$1`, `$0[2]`, or the name of a keyword."""
    if at[0] not in ("inputs", "kwargs"):
        return "a constant"
    return (
        ("$" if at[0] == "inputs" else "") + str(at[1]) + "".join(f"[{index}]" for index in at[2:])
    )
