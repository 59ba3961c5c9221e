"""Follows a state that is fed back, on the device and in the float model's own loop."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.findings import Finding
from oprig.protocol.result import Output
from oprig_workers.judging.reference import QuantizedOutput
from oprig_workers.tensors.arrays import Array

# A long stream would dilute an error that builds up late, so each tenth of it is judged too.
STRETCHES, SHORTEST_STRETCH = 10, 8
# Such a stretch may have this multiple of `frobenius`.
IN_A_STRETCH = 1.5


@dataclass
class StateTrack:
    errors: list[float] = field(default_factory=list)
    """Each sample has its mean squared error here."""
    squares: list[float] = field(default_factory=list)
    """And here is the mean square of the float model's state."""
    moved: list[int] = field(default_factory=list)
    """This many elements changed in floats."""
    stuck: list[int] = field(default_factory=list)
    """This many of those stayed as they were once quantized."""
    last: tuple[Array, Array] | None = None

    def add(self, output: QuantizedOutput) -> None:
        got, want = (one.real.astype(np.float64) for one in (output.values, output.rewritten))
        if got.shape != want.shape or not got.size:
            return
        got_before, want_before = self.last or (got, want)
        with np.errstate(all="ignore"):
            self.errors.append(float(np.mean((got - want) ** 2)))
            self.squares.append(float(np.mean(want**2)))
        self.moved.append(np.count_nonzero(want != want_before))
        self.stuck.append(np.count_nonzero((want != want_before) & (got == got_before)))
        self.last = got, want

    def findings(self, output: Output, tolerance: Tolerance) -> Iterator[Finding]:
        """`output` has its error over the whole stream."""
        if len(self.errors) < 2 or tolerance.frobenius is None:
            return
        length = min(max(len(self.errors) // STRETCHES, SHORTEST_STRETCH), len(self.errors))
        sums = np.cumsum([0, *np.nan_to_num(self.errors)])
        start = int((sums[length:] - sums[:-length]).argmax())
        worst = slice(start, start + length)
        error = np.mean(self.errors[worst]) ** 0.5
        # A state that has decayed towards zero is held to its size over the whole stream.
        size = max(np.mean(self.squares), np.mean(self.squares[worst])) ** 0.5
        fails_as_a_whole = output.quantization is not None and not output.quantization.passed
        if not (size and (fails_as_a_whole or error > IN_A_STRETCH * tolerance.frobenius * size)):
            return
        stuck = sum(self.stuck[worst]) / (sum(self.moved[worst]) or 1)
        said = (
            f"in samples {start:,} to {start + length - 1:,} it is {error:.3g} from the float "
            f"model's, whose size is {size:.3g}"
        )
        if stuck > 0.5:
            said = f"sticks: {said}. {stuck:.0%} of its steps there round to nothing"
        else:
            said = f"drifts: {said}"
        lsb = f"; an LSB is {output.scale:.3g}" if output.scale else ""
        yield Finding.of("state", f"the state in {output.title} {said}{lsb}")
