"""Decides the order in which a block's nodes run, and when each tensor can be freed."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from oprig_simulators.errors import Fault
from oprig_simulators.tosa.graph import Block, Node, TensorSpec


@dataclass(frozen=True)
class Turn:
    node: Node
    last_uses: tuple[TensorSpec, ...]


def schedule(block: Block) -> list[Turn]:
    _check_producers(block)
    needed_later = set(block.outputs)
    turns = []
    for node in reversed(_sorted(block)):
        last_uses = {*node.inputs, *node.outputs} - needed_later
        needed_later |= last_uses
        turns.append(Turn(node, tuple(last_uses)))
    return turns[::-1]


def _check_producers(block: Block) -> None:
    produced: set[TensorSpec] = set()
    for tensor in (*block.inputs, *(tensor for node in block.nodes for tensor in node.outputs)):
        if tensor in produced:
            raise Fault(f"the TOSA graph gives '{tensor.name}' a value twice")
        produced.add(tensor)
    for tensor in (*block.outputs, *(tensor for node in block.nodes for tensor in node.inputs)):
        if tensor not in produced:
            raise Fault(f"the TOSA graph uses '{tensor.name}', but never gives it a value")


def _sorted(block: Block) -> list[Node]:
    """Sorts the nodes topologically. It keeps the file's own order where that is valid."""
    given = set(block.inputs)
    awaited = [set(node.inputs) - given for node in block.nodes]
    consumers = defaultdict(list)
    for position, tensors in enumerate(awaited):
        for tensor in tensors:
            consumers[tensor].append(position)

    ready = [position for position, tensors in enumerate(awaited) if not tensors]
    order = []
    while ready:
        node = block.nodes[heapq.heappop(ready)]
        order.append(node)
        for tensor in node.outputs:
            for position in consumers[tensor]:
                awaited[position].remove(tensor)
                if not awaited[position]:
                    heapq.heappush(ready, position)
    if len(order) < len(block.nodes):
        raise Fault(f"block '{block.name}' of the TOSA graph has a cycle")
    return order
