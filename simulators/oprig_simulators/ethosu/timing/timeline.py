"""Follows the NPU's two queues through time: one of operations, and one of DMA transfers."""

from collections import defaultdict, deque

from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.timing.costs import Cost
from oprig_simulators.ethosu.timing.memories import Memory

_OPEN_OPERATIONS = 2
_OPEN_TRANSFERS = {"u55": 1, "u65": 2, "u85": 4}


class Timeline:
    """Commands are issued in order. The queues run side by side, and share the memories."""

    def __init__(self, npu: NpuConfig) -> None:
        self._issued = 0.0
        self._operations = deque([0.0] * _OPEN_OPERATIONS, _OPEN_OPERATIONS)
        depth = _OPEN_TRANSFERS[npu.family]
        self._transfers = deque([(0.0, "")] * depth, depth)
        self._free: dict[Memory, float] = defaultdict(float)
        self._held_by = ""

    @property
    def end(self) -> float:
        return max(self._operations[-1], self._transfers[-1][0])

    def operate(self, cost: Cost, *, overlaps: bool, times: int) -> tuple[float, dict[str, float]]:
        """Returns the cycles for which the operation computes, and waits for each memory.

        Unless it `overlaps` with the one before, its pipeline has to fill and to drain.
        """
        before = self._operations[-1]
        self._issued = max(self._issued, self._operations[0])
        start = max(self._issued, before)
        computing = (cost.compute + (0 if overlaps else cost.pipeline)) * times
        end, bound = self._finish(cost, start, start + computing, times)
        self._operations.append(end)
        waiting: dict[str, float] = defaultdict(float)
        for memory, cycles in ((self._held_by, start - before), (bound, end - start - computing)):
            if memory and cycles > 0:
                waiting[memory] += cycles
        return computing, waiting

    def transfer(self, cost: Cost) -> None:
        self._wait_until(*self._transfers[0])
        start = max(self._issued + cost.pipeline, self._transfers[-1][0])
        self._transfers.append(self._finish(cost, start, start, 1))

    def wait_for_transfers(self, left: int) -> None:
        if left < len(self._transfers):
            self._wait_until(*self._transfers[-1 - left])

    def wait_for_operations(self, left: int) -> None:
        if left < len(self._operations):
            self._wait_until(self._operations[-1 - left], "")

    def _wait_until(self, time: float, cause: str) -> None:
        if time > self._issued:
            self._issued, self._held_by = time, cause

    def _finish(self, cost: Cost, start: float, end: float, times: int) -> tuple[float, str]:
        """Returns when the work ends, and the memory that makes that later than `end`, if any."""
        bound = ""
        for memory, busy in cost.busy.items():
            self._free[memory] = max(self._free[memory], start) + busy * times
            if (served := max(self._free[memory], start + cost.waiting[memory] * times)) > end:
                end, bound = served, memory.name
        return end, bound
