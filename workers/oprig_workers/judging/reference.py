"""What one output should be, at each link from the user's model to the device."""

from dataclasses import dataclass

from oprig.protocol.result import Layer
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
    settled: Array | None = None
    """`values`, but with the device's 16-bit tables, and each close decision as in floats."""
    is_index: bool = False


@dataclass(frozen=True)
class Reference:
    original: Array | None = None
    """From the user's model. A program that was compiled elsewhere has none."""
    quantized: Quantized | None = None
    expected: Array | None = None
    """From `expect.outputs`."""
    followed: Array | None = None
    """From the quantized model, where that has followed the device's rounding."""
    grid: Grid | None = None
    writes: str | None = None
    """The input whose new value this is."""
    waived: bool = False
    """Quantizing lost this write to an input, but the caller gets the same value as a result."""
    in_steps: bool = False
    """Its integers are quantized values, so `qtol` applies to them."""
    exact: bool = False
    """Unless the job gives a tolerance, not even one step is allowed."""

    @property
    def want(self) -> Array | None:
        """What the device is held to."""
        quantized = self.quantized.values if self.quantized else None
        given = self.expected, self.followed, quantized, self.original
        return next((array for array in given if array is not None), None)

    @property
    def scale(self) -> float | None:
        return self.grid.scale if self.grid else None


@dataclass(frozen=True)
class Followed:
    """A quantized model, evaluated along the device's own rounding."""

    ways: list[list[Array]]
    """For each output, its value in each way that roundings without a twin may have left it."""
    layers: list[Layer]
    fault: str | None
    """Which layer is the first that is wrong, and how."""
    in_a_sum: bool
    """That layer is a convolution or the like, whose arithmetic TOSA defines."""
    biased: bool
    """A layer is steadily to one side, which fails a job however near its outputs are."""
    coarsest: Layer | None
    """The layer whose 16-bit table is furthest from its curve, if the device has any."""
    tabled: list[Array] | None = None
    """Each output of the quantized model, with those tables in place of their curves."""
