"""A signal stands for values that an operation will compute for each sample.

An operation reads its registers once. What it does to the data, it describes as a chain of
signals from its inputs to the OFM, and that chain is all that runs for later samples.

They run side by side, so computed values have a first axis for the samples. It has a length of 1
where all samples share the values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oprig_simulators.errors import Unsupported
from oprig_simulators.ethosu.integers import Values, sign_extend

Step = Callable[[], None]
"""A step is the work of one operation on the samples that memory holds."""


class Signal(NamedTuple):
    compute: Callable[[], Values]
    """Nothing may write to its result."""
    shape: tuple[int, ...]
    """This is one sample's."""
    bound: int
    """No value has a greater magnitude, whatever the sample. Checks that it settles are dropped."""

    @classmethod
    def of(cls, values: Values) -> "Signal":
        return cls(lambda: values[np.newaxis], values.shape, magnitude(values))

    def then(
        self,
        function: Callable[[Values], Values],
        bound: int | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> "Signal":
        """Applies a function to these values. Give the bound and the shape if it changes them."""
        compute = self.compute
        return Signal(
            lambda: function(compute()),
            self.shape if shape is None else shape,
            self.bound if bound is None else bound,
        )

    def join(
        self,
        other: "Signal",
        function: Callable[[Values, Values], Values],
        bound: int,
        shape: tuple[int, ...] | None = None,
    ) -> "Signal":
        """Applies a function to both. Unless a shape is given, they are broadcast."""
        first, second = self.compute, other.compute
        shape = shape or tuple(map(max, self.shape, other.shape))
        return Signal(lambda: function(first(), second()), shape, bound)

    def for_effect(self) -> Step:
        """Returns the step of an operation that leaves its result inside the NPU."""

        def step() -> None:
            self.compute()

        return step

    def fitting(self, bits: int, what: str) -> "Signal":
        """Refuses an overflow where Vela's source does not say whether it wraps or saturates."""
        if self.bound < 1 << (bits - 1):
            return self

        def check(values: Values) -> Values:
            for extreme in _extremes(values):
                if extreme != sign_extend(extreme, bits):
                    raise Unsupported(f"overflow of {what}: {extreme} does not fit in {bits} bits")
            return values

        return self.then(check, 1 << (bits - 1))


def magnitude(values: Values) -> int:
    return max(map(abs, _extremes(values))) if values.size else 0


def _extremes(values: Values) -> tuple[int, int]:
    # Half the cost of min and max on the few values of a softmax, which has thirty operations.
    return values.item(values.argmin()), values.item(values.argmax())
