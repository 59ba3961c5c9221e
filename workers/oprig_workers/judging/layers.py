"""Checks a layer of the program against its reference, on the inputs that it had in the program."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from oprig.protocol.result import Layer
from oprig_workers.judging.bias import Bias, off_by


class LayerCheck(NamedTuple):
    """Covers one tensor that is rounded. A layer such as a softmax has several."""

    key: str
    """The key is the same in every sample."""
    layer: Layer
    """This has what is the same in every sample."""
    lsbs: int | None
    """It is this far from its reference. None means that the program has no such tensor."""
    bias: Bias
    misses: int = 0
    """This many values are past the layer's bound."""
    has_integer_reference: bool = False
    """Its reference gives integers too, so a few values may be one LSB off by chance."""
    fused: Sequence[str] = ()
    """These layers have no tensor of their own, and were judged with it."""
    table_error: float | None = None
    """Its 16-bit table, if it has one, is this many LSBs from its curve."""
    snr_db: float | None = None

    @property
    def row(self) -> Layer:
        return self.layer.model_copy(update={"max_error_steps": self.lsbs, "snr_db": self.snr_db})

    @property
    def is_wrong(self) -> bool:
        return bool(self.misses or (not self.has_integer_reference and self.bias.mean_error()))

    def mean_error(self, bias: Bias) -> float:
        """Returns its mean error over all samples, where that is a fault."""
        return bias.mean_error() if self.has_integer_reference else bias.mean_error(fewest=1)

    def describe(self, over_all: Bias | None = None) -> str:
        """Describes it as the first wrong layer."""
        together = f", or {' or '.join(self.fused)}, which is fused into it" if self.fused else ""
        if self.misses and not over_all:
            how = f"{self.misses} of {self.bias.size} elements are up to {self.lsbs} LSB off"
        else:
            how = f"its elements are {off_by(self.mean_error(over_all or self.bias))}"
        return f"the first wrong layer is {title(self.layer.name, self.layer.op)}{together}: {how}"


def title(name: str, op: str) -> str:
    return f"`{name}` ({op})"


def tabulate(checks: Sequence[LayerCheck], biased: Collection[str] = ()) -> list[Layer]:
    """Makes a row for each node. `biased` has the keys that are wrong only over all samples."""
    rows = []
    for _, group in groupby(checks, lambda check: check.layer.step):
        own = list(group)
        lsbs = [c.lsbs for c in own if c.lsbs is not None]
        cycles = [c.layer.cycles for c in own if c.layer.cycles is not None]
        wrong = any(check.is_wrong or check.key in biased for check in own)
        figures = {
            "passed": not wrong if lsbs else None,
            "max_error_steps": max(lsbs, default=None),
            "cycles": sum(cycles) if cycles else None,
        }
        rows.append(own[-1].row.model_copy(update=figures))
    return rows
