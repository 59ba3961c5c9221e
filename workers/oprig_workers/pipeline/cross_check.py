"""A board's outputs against the numpy runner's. This is how a lab checks our simulators."""

from dataclasses import dataclass, replace

import numpy as np

from oprig.protocol.findings import Finding
from oprig.protocol.result import CrossCheck
from oprig_simulators import Fault, SimulatorError
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.messages.facts import Facts
from oprig_workers.runners.protocol import Launch
from oprig_workers.runners.simulated import NUMPY


@dataclass
class CrossChecker:
    launch: Launch
    runner: str
    _differing: int = 0
    _total: int = 0
    _stopped: Finding | None = None

    def add(self, inputs: list[Array], theirs: list[Array]) -> None:
        if self.runner == "numpy" or self._stopped:
            return
        try:
            ours = NUMPY.run(replace(self.launch, inputs=inputs)).outputs
        except SimulatorError as error:
            said = f"numpy could not run the program: {error}"
            is_wrong = isinstance(error, Fault)
            self._stopped = (
                Finding.of("cross_check", said) if is_wrong else Finding("unsupported", said)
            )
            return
        # The file is of the first sample in which they differ.
        if not self._differing:
            arrays.save(self.launch.artifacts, "numpy_output", ours)
        self._differing += sum(map(_count_differing, theirs, ours))
        self._total += sum(output.size for output in ours)

    @property
    def facts(self) -> Facts:
        if not self.launch.job.cross_check:
            return Facts()
        if self._differing:
            said = f"{self.runner} and numpy differ in {self._differing} of {self._total} elements"
            check = CrossCheck(agrees=False, differing_elements=self._differing, message=said)
            return Facts(cross_check=check, findings=[Finding.of("cross_check", said)])
        if self._stopped:
            check = CrossCheck(agrees=None, message=self._stopped.message)
            return Facts(cross_check=check, findings=[self._stopped])
        if self.runner == "numpy":
            check = CrossCheck(
                agrees=None, message="only numpy ran, so there is nothing to compare"
            )
        else:
            said = f"{self.runner} and numpy agree bit for bit"
            check = CrossCheck(agrees=True, differing_elements=0, message=said)
        return Facts(cross_check=check, notes=[f"Cross-check: {check.message}."])


def _count_differing(theirs: Array, ours: Array) -> int:
    if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return max(theirs.size, ours.size, 1)
    left, right = (np.frombuffer(a.tobytes(), f"V{a.itemsize}") for a in (theirs, ours))
    return int(np.count_nonzero(left != right))
