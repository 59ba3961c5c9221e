"""Executes COND_IF and WHILE_LOOP, the operators that call other blocks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from oprig_simulators.errors import Fault
from oprig_simulators.tosa.checks import error_if
from oprig_simulators.tosa.dtypes import BOOL, Array
from oprig_simulators.tosa.graph import Block, Node, TensorSpec


class BlockCaller(Protocol):
    blocks: Mapping[str, Block]

    def call(self, block: Block, inputs: Sequence[Array]) -> list[Array]: ...


def cond_if(caller: BlockCaller, node: Node, operands: list[Array]) -> list[Array]:
    _check_condition(node.inputs[:1])
    then_graph = _find(caller, node.attributes.then_graph)
    else_graph = _find(caller, node.attributes.else_graph)
    for branch in (then_graph, else_graph):
        _check_same(branch.inputs, node.inputs[1:], f"the inputs of '{branch.name}'")
        _check_same(branch.outputs, node.outputs, f"the outputs of '{branch.name}'")
    condition, *inputs = operands
    return caller.call(then_graph if condition.item() else else_graph, inputs)


def while_loop(caller: BlockCaller, node: Node, operands: list[Array]) -> list[Array]:
    cond_graph = _find(caller, node.attributes.cond_graph)
    body_graph = _find(caller, node.attributes.body_graph)
    _check_same(node.outputs, node.inputs, "the outputs")
    _check_same(cond_graph.inputs, node.inputs, f"the inputs of '{cond_graph.name}'")
    _check_same(body_graph.inputs, node.inputs, f"the inputs of '{body_graph.name}'")
    _check_same(body_graph.outputs, node.inputs, f"the outputs of '{body_graph.name}'")
    _check_condition(cond_graph.outputs)
    state = operands
    while caller.call(cond_graph, state)[0].item():
        previous, state = state, caller.call(body_graph, state)
        unchanged = all(a.tobytes() == b.tobytes() for a, b in zip(previous, state, strict=True))
        error_if(unchanged, "the loop never ends: its body changes nothing")
    return state


def _find(caller: BlockCaller, name: str) -> Block:
    error_if(name not in caller.blocks, f"there is no block named '{name}'")
    return caller.blocks[name]


def _check_condition(tensors: Sequence[TensorSpec]) -> None:
    if [(tensor.type, tensor.size) for tensor in tensors] != [(BOOL, 1)]:
        raise Fault(f"the condition must be one BOOL, but is {_describe(tensors)}")


def _check_same(got: Sequence[TensorSpec], want: Sequence[TensorSpec], name: str) -> None:
    if _describe(got) != _describe(want):
        raise Fault(f"{name} must be {_describe(want)}, but are {_describe(got)}")


def _describe(tensors: Sequence[TensorSpec]) -> str:
    return f"({', '.join(map(str, tensors))})"


CONTROL_FLOW: dict[str, Callable[[BlockCaller, Node, list[Array]], list[Array]]] = {
    "COND_IF": cond_if,
    "WHILE_LOOP": while_loop,
}
