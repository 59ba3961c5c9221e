"""Decides to which side an input goes that lies halfway between two quantization steps."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from oprig_simulators import SimulatorError
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.pipeline.launching import RunnerChoice
from oprig_workers.programs import ties
from oprig_workers.runners.protocol import Launch
from oprig_workers.runners.sessions import run_from_reset
from oprig_workers.runners.simulated import NUMPY
from oprig_workers.tensors.arrays import Array

MOVED = (
    "Some input values lay halfway between two quantization steps, where one CPU kernel rounds up "
    "and another down. They were moved by a millionth, to the side that the reference takes."
)


def settle(under_test: ProgramUnderTest, launch: Launch, choice: RunnerChoice) -> ProgramUnderTest:
    """Sets the rounding wherever another kernel than the reference's quantizes the inputs."""
    if under_test.program.format != "pte" or choice.executed in ("kernels", "nothing"):
        return under_test
    sides = [replace(under_test, rounding=rounding) for rounding in ties.ROUNDINGS]
    if isinstance(under_test.oracle, list) and under_test.data.expected:
        # Any of the kernels may have made the outputs that the job expects.
        fed = [side.feed(under_test.data.inputs) for side in sides]
        if not all(all(map(_is_same, fed[0], other)) for other in fed[1:]):
            return min(sides, key=lambda side: _distance(side, launch))
    return sides[0] if choice.runs_firmware else under_test


def notes(under_test: ProgramUnderTest, inputs: Sequence[Array]) -> list[str]:
    if under_test.rounding is None:
        return []
    as_given = replace(under_test, rounding=None).feed(inputs)
    return [] if all(map(_is_same, as_given, under_test.feed(inputs))) else [MOVED]


def _is_same(one: Array, other: Array) -> bool:
    return one is other or one.tobytes() == other.tobytes()


def _distance(side: ProgramUnderTest, launch: Launch) -> float:
    """Says how far the simulator's outputs are from the expected ones."""
    assert isinstance(side.oracle, list)
    try:
        with closing(NUMPY.open(launch)) as session:
            got = side.read(run_from_reset(session, side.feed(side.data.inputs)).outputs)
    except SimulatorError:
        # The job's own run will say why.
        return np.inf
    return sum(
        float(np.nansum(np.abs(mine.astype(np.complex128) - reference.expected)))
        for mine, reference in zip(got, side.oracle, strict=False)
        if reference.expected is not None and reference.expected.shape == mine.shape
    )
