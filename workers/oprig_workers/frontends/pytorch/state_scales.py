"""Gives both sides of a state that is fed back one scale, so that firmware can copy its bytes."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch


def share_state_scales(prepared: torch.fx.GraphModule, feedback: Mapping[int, int]) -> None:
    """Shows each observer of a state all that the others see, so they come to the same range."""
    inputs = prepared.graph.find_nodes(op="placeholder")
    outputs: Any = prepared.graph.output_node().args[0]
    groups: list[set[torch.nn.Module]] = []
    for fed, given in feedback.items():
        group = set(_observers(prepared, [*inputs[fed].users, outputs[given]]))
        # An op such as `cat` may have tied two states to one observer.
        tied = [other for other in groups if other & group]
        groups = [*(other for other in groups if other not in tied), group.union(*tied)]
    for group in groups:
        for observer in group:
            observer.register_forward_hook(partial(_pass_on, group - {observer}))


def _observers(prepared: torch.fx.GraphModule, nodes: list[Any]) -> Iterator[torch.nn.Module]:
    calls = (node for node in nodes if node.op == "call_module")
    return (prepared.get_submodule(node.target) for node in calls)


def _pass_on(others: set[torch.nn.Module], _observer: object, given: Any, _result: object) -> None:
    for other in others:
        # Unlike a call, `forward` runs no hook.
        other.forward(*given)
