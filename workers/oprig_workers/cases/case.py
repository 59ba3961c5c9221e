"""A job's tensors, made real."""

from dataclasses import dataclass
from pathlib import Path

from oprig.errors import Location
from oprig.job.schema import Job
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.values import materialize, streams

# No job has this many arguments, so expected outputs never share a stream with one.
EXPECTED_POSITION = 2**31


@dataclass(frozen=True)
class Case:
    fed: dict[Location, Array]
    """What the program takes, in order."""
    constants: dict[Location, Array]
    calibration: list[list[Array]]
    expected: list[Array] | None

    @property
    def inputs(self) -> list[Array]:
        return list(self.fed.values())


def build_case(job: Job, blobs: Path) -> Case:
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
    return Case(fed, constants, calibration or [list(fed.values())], expected or None)


def reference_to(at: Location) -> str:
    """A tensor's place as a job writes it: `$1`, `$0[2]`, or the name of a keyword."""
    if at[0] not in ("inputs", "kwargs"):
        return "a constant"
    return "$" * (at[0] == "inputs") + str(at[1]) + "".join(f"[{index}]" for index in at[2:])
