"""Compares a board's outputs with the `numpy` runner's. This is how a lab checks our simulators."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oprig.protocol.findings import Finding
from oprig.protocol.result import CrossCheck
from oprig_simulators import Fault, SimulatorError
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.runners.protocol import Launch, RunnerSession
from oprig_workers.runners.simulated import NUMPY
from oprig_workers.tensors import arrays
from oprig_workers.tensors.arrays import Array


@dataclass
class CrossChecker:
    launch: Launch
    runner: str
    _differing: int = 0
    _total: int = 0
    _stopped: Finding | None = None

    @cached_property
    def _numpy(self) -> RunnerSession:
        return NUMPY.open(self.launch)

    def add(self, inputs: list[Array], theirs: list[Array]) -> None:
        if self.runner == "numpy" or self._stopped:
            return
        try:
            (execution,) = self._numpy.run([inputs])
        except SimulatorError as error:
            said = f"numpy could not run the program: {error}"
            is_wrong = isinstance(error, Fault)
            self._stopped = (
                Finding.of("cross_check", said) if is_wrong else Finding("unsupported", said)
            )
            return
        ours = execution.outputs
        # The file is of the first sample in which they differ.
        if not self._differing:
            arrays.save(self.launch.artifacts, "numpy_output", ours)
        self._differing += sum(map(_count_differing, theirs, ours))
        self._total += sum(output.size for output in ours)

    @property
    def found(self) -> PartialResult:
        if not self.launch.job.cross_check:
            return PartialResult()
        if self._differing:
            said = f"{self.runner} and numpy differ in {self._differing} of {self._total} elements"
            check = CrossCheck(agrees=False, differing_elements=self._differing, message=said)
            return PartialResult(cross_check=check, findings=[Finding.of("cross_check", said)])
        if self._stopped:
            check = CrossCheck(agrees=None, message=self._stopped.message)
            return PartialResult(cross_check=check, findings=[self._stopped])
        if self.runner == "numpy":
            check = CrossCheck(
                agrees=None, message="only numpy ran, so there is nothing to compare"
            )
        else:
            said = f"{self.runner} and numpy agree bit for bit"
            check = CrossCheck(agrees=True, differing_elements=0, message=said)
        return PartialResult(cross_check=check, notes=[f"Cross-check: {check.message}."])


def _count_differing(theirs: Array, ours: Array) -> int:
    if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return max(theirs.size, ours.size, 1)
    left, right = (np.frombuffer(a.tobytes(), f"V{a.itemsize}") for a in (theirs, ours))
    return int(np.count_nonzero(left != right))
