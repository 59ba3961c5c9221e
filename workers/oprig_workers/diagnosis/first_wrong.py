"""Finds the first wrong layer of a PyTorch graph or a `.tflite`. Nothing here runs a job.

The table of layers usually shows it. Where it does not, the model is cut short and run again.
"""

from collections.abc import Container, Sequence
from typing import Protocol, TypeVar

from oprig.protocol.result import Layer

# Up to this many are tried in turn, as a later node can mask a fault and so mislead a bisection.
MOST_SCANNED = 40
SCANNED_AFTER_HALVING = 4

NodeT = TypeVar("NodeT")


class Cuttable(Protocol[NodeT]):
    """Such a model can be compiled and run as far as any one of its nodes."""

    def suspects(self) -> Sequence[NodeT]:
        """Returns the nodes that may be wrong, in the order in which they run."""

    def needed_for(self, node: NodeT) -> Container[NodeT]:
        """Returns the node, and all that it depends on."""

    def is_wrong_up_to(self, node: NodeT) -> bool: ...


def first_in_table(layers: Sequence[Layer]) -> Layer | None:
    return next((layer for layer in layers if layer.passed is False), None)


def first_by_cutting(model: Cuttable[NodeT], most_scanned: int = MOST_SCANNED) -> NodeT | None:
    left = list(model.suspects())
    limit = most_scanned if len(left) <= most_scanned else SCANNED_AFTER_HALVING
    while len(left) > limit:
        middle = left[(len(left) - 1) // 2]
        before, keep_before = model.needed_for(middle), model.is_wrong_up_to(middle)
        left = [node for node in left if (node in before) == keep_before]
    return next(filter(model.is_wrong_up_to, left), None)
