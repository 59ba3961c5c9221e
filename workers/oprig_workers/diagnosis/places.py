"""Says in which layer a compile or a run has stopped, in the same words for any kind of model."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from oprig.protocol.findings import Finding
from oprig.protocol.result import Explanation, FaultyStage
from oprig.rules.symptom import wording
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import DelegateSource

T = TypeVar("T")

COMMAND = re.compile(r"at byte (\d+) of the command stream")
# Only a table is ever copied there.
TABLE_LOAD = re.compile(r"OP_DMA_START.* of internal memory")
VERBS = {"compile": "does not compile", "run": "faults when it runs"}


class Place(NamedTuple):
    step: str
    op: str
    title: str
    """A message names the layer like this, as in "`head.1` (sigmoid)"."""


def located(
    finding: Finding, places: Sequence[Place], stage: FaultyStage | None, *sentences: str
) -> PartialResult:
    """The first place is the one to blame. The compiler has fused any others with it."""
    first, *fused = dict.fromkeys(places)
    together = f", fused with {' and '.join(place.title for place in fused)}," if fused else ""
    said = [f"The layer {first.title}{together} {VERBS[finding.cause]}.", *filter(None, sentences)]
    explanation = Explanation(summary=" ".join(said), step=first.step, op=first.op, stage=stage)
    blame = stage if stage in ("lowering", "after_lowering") else None
    return PartialResult(stopped_in=first.title, explanation=explanation, blame=blame)


def operators_at(finding: Finding, source: DelegateSource, stream: int = 0) -> list[int]:
    """Returns the indices of the operators that the faulting command belongs to, in Vela's input.

    Weights and tables are loaded ahead of their operation, so a DMA belongs to the next one.
    """
    found = COMMAND.search(finding.message)
    if not found or stream >= len(source.streams):
        return []
    later = (operators for end, *operators in source.streams[stream] if int(found[1]) <= end)
    operators = next(later, [])
    return operators[::-1] if TABLE_LOAD.search(finding.message) else operators


def blame_after_lowering(source: DelegateSource, runner: str) -> str:
    if source.errors:
        said = source.errors[0].rstrip(".")
        return f'Vela is to blame: it reported "{said}", and wrote the program all the same.'
    after = "oprig's simulator" if runner == "numpy" else f"the runner `{runner}`"
    return f"The stage to blame is Vela or after: {after}."


def first_that_stops(cuts: Sequence[T], attempt: Callable[[T], object], as_: Finding) -> T | None:
    """Each cut has all that those before it have, so once one stops in this way, the rest do."""

    def stops(cut: T) -> bool:
        try:
            attempt(cut)
        except Stop as stop:
            same_cause = stop.finding.cause == as_.cause
            return same_cause and wording(stop.finding.message) == wording(as_.message)
        return False

    index = bisect_left(cuts, True, key=stops)
    return cuts[index] if index < len(cuts) else None
