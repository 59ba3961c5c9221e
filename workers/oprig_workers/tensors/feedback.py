"""Closes the loop of a streaming model, which takes some of its last outputs as inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from oprig_workers.tensors.arrays import Array


@dataclass
class FeedbackLoop:
    """Each version of a model has a loop of its own. With no feedback, it changes nothing."""

    feedback: Mapping[int, int]
    _state: dict[int, Array] = field(default_factory=dict)

    def inputs(self, sample: Sequence[Array]) -> list[Array]:
        """A sample holds the state's first value, which serves until there are outputs."""
        return [self._state.get(index, array) for index, array in enumerate(sample)]

    def keep(self, outputs: Sequence[Array]) -> None:
        self._state = {fed: outputs[given] for fed, given in self.feedback.items()}

    def follow(
        self, samples: Iterable[Sequence[Array]], run: Callable[[list[Array]], Sequence[Array]]
    ) -> Iterator[tuple[list[Array], Sequence[Array]]]:
        """Yields each sample's inputs and outputs."""
        for inputs in map(self.inputs, samples):
            self.keep(outputs := run(inputs))
            yield inputs, outputs
