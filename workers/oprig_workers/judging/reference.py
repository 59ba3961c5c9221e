"""What one output should be, at each link from the user's model to the device."""

from dataclasses import dataclass
from typing import NamedTuple

from oprig_workers.cases.arrays import Array
from oprig_workers.judging.grid import Grid


@dataclass(frozen=True)
class Parts:
    """Where the elements of a joined output come from."""

    numbers: Array
    """For each element, an index into `names`."""
    names: list[str]


@dataclass(frozen=True)
class Quantized:
    """An output of a model that was quantized."""

    rewritten: Array
    """Still in floats, after the passes that Arm's quantizer begins with."""
    values: Array
    reach: Array
    """The largest magnitude of each element, on the inputs and the samples that are like them."""
    coarsest_step: float
    """Of any activation in the model."""
    holds_infinity: bool = False
    """The model has an infinite constant, which those passes replace on purpose."""
    parts: Parts | None = None


@dataclass(frozen=True)
class Reference:
    original: Array | None = None
    """From the user's model. A program that was compiled elsewhere has none."""
    quantized: Quantized | None = None
    expected: Array | None = None
    """From `expect.outputs`."""
    grid: Grid | None = None
    writes: str | None = None
    """The input whose new value this is."""
    waived: bool = False
    """Quantizing lost this write to an input, but the caller gets the same value as a result."""

    @property
    def want(self) -> Array | None:
        """What the device is held to."""
        if self.expected is not None:
            return self.expected
        return self.quantized.values if self.quantized else self.original

    @property
    def scale(self) -> float | None:
        return self.grid.scale if self.grid else None


class Rounding(NamedTuple):
    """How far rounding inside the model can move an output, beyond what `rtol` covers."""

    floats: float = 0.0
    steps: float = 0.0
    """That of the quantized values before the output's own."""
