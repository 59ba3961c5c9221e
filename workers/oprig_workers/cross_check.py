"""A board's outputs against the numpy runner's. This is how a lab checks our simulators."""

import numpy as np

from oprig.protocol.result import CrossCheck
from oprig_simulators import SimulatorError
from oprig_workers import arrays
from oprig_workers.arrays import Array
from oprig_workers.runners.protocol import Launch
from oprig_workers.runners.simulated import NUMPY


def cross_check(launch: Launch, runner: str, theirs: list[Array]) -> CrossCheck:
    if runner == "numpy":
        return CrossCheck(agrees=None, message="only numpy ran, so there is nothing to compare")
    try:
        ours = NUMPY.run(launch).outputs
    except SimulatorError as error:
        return CrossCheck(agrees=None, message=f"numpy could not run the program: {error}")
    arrays.save(launch.artifacts, "numpy_output", ours)
    differing = sum(map(_count_differing, theirs, ours))
    if not differing:
        message = f"{runner} and numpy agree bit for bit"
    else:
        total = sum(output.size for output in ours)
        message = f"{runner} and numpy differ in {differing} of {total} elements"
    return CrossCheck(agrees=not differing, differing_elements=differing, message=message)


def _count_differing(theirs: Array, ours: Array) -> int:
    if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return max(theirs.size, ours.size, 1)
    left, right = (np.frombuffer(a.tobytes(), f"V{a.itemsize}") for a in (theirs, ours))
    return int(np.count_nonzero(left != right))
