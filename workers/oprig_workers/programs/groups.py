"""Runs samples in groups, as on a small model a numpy call costs more than its arithmetic."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from oprig_simulators import SimulatorError

In = TypeVar("In")
Out = TypeVar("Out")

# A group's tensors for one layer should stay within the processor's cache.
GROUP_ELEMENTS = 2**18
MOST_SAMPLES = 64


@dataclass
class Groups(Generic[In, Out]):
    """The first sample goes alone. So does every sample, from the first group that fails."""

    run: Callable[[Sequence[In]], list[Out]]
    elements: Callable[[], int]
    """This gives the size of a sample's tensors. It is asked after the first sample."""
    size: int | None = None

    def map(self, samples: Sequence[In]) -> Iterator[Out]:
        done = 0
        while group := samples[done : done + (self.size or 1)]:
            try:
                results = self.run(group)
            except SimulatorError:
                if len(group) == 1:
                    raise
                self.size = 1
                continue
            if self.size is None:
                self.size = max(1, min(GROUP_ELEMENTS // (self.elements() or 1), MOST_SAMPLES))
            done += len(group)
            yield from results
