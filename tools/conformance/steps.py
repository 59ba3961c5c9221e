"""Cut a graph into graphs of one operator, and follow its control flow through them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
from tosa import TosaBasicBlock, TosaGraph, TosaRegion
from tosa.CondIfAttribute import CondIfAttribute
from tosa.WhileLoopAttribute import WhileLoopAttribute

from tools.conformance import reference
from tools.conformance.corpus import Array
from tools.conformance.graph import CONSTANTS, OPERATOR_NAMES, Graph, read, vector


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: list[str]
    outputs: list[str]
    table: Any


class Block:
    """One run of a basic block: its operators, and the values that they have given so far."""

    def __init__(self, tosa: bytes, name: bytes, inputs: Sequence[Array]) -> None:
        self.tosa = tosa + bytes(-len(tosa) % 16)
        self.root = TosaGraph.TosaGraph.GetRootAs(self.tosa)
        regions = vector(self.root, "Regions")
        blocks = (block for region in regions for block in vector(region, "Blocks"))
        self.table = next(block for block in blocks if block.Name() == name)
        self.operators = [
            Operator(OPERATOR_NAMES[op.Op()], _names(op, "Inputs"), _names(op, "Outputs"), op)
            for op in vector(self.table, "Operators")
        ]
        self.constants = {op.outputs[0]: op for op in self.operators if op.name in CONSTANTS}
        self.values = dict(zip(_names(self.table, "Inputs"), inputs, strict=True))

    def value(self, name: str) -> Array:
        if name not in self.values:
            (self.values[name],) = reference.run(self.alone(self.constants[name]), []).outputs
        return self.values[name]

    def inputs_of(self, alone: Graph) -> list[Array]:
        return [self.value(spec.name) for spec in alone.inputs]

    def alone(self, operator: Operator, feeding: Collection[str] = ()) -> Graph:
        """A graph of one operator. Its constants stay so, except those in `feeding`."""
        operands = list(dict.fromkeys(operator.inputs))
        kept = [name for name in operands if name in self.constants and name not in feeding]
        used = {name.encode() for name in (*operands, *operator.outputs)}

        # A flatbuffer grows towards its front, so the old one can be the tail of the new.
        builder = flatbuffers.Builder(0)
        builder.Bytes = bytearray(self.tosa)

        def old(tables: Iterable[Any]) -> list[int]:
            return [len(self.tosa) - table._tab.Pos for table in tables]

        def offsets(items: Sequence[int]) -> Any:
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()

        def strings(names: Iterable[str]) -> Any:
            return offsets([builder.CreateString(name) for name in names])

        def build(module: Any, **fields: int) -> Any:
            module.Start(builder)
            for field, offset in fields.items():
                getattr(module, f"Add{field}")(builder, offset)
            return module.End(builder)

        name = builder.CreateString(MAIN)
        block = build(
            TosaBasicBlock,
            Name=name,
            Operators=offsets(old([*(self.constants[n].table for n in kept), operator.table])),
            Tensors=offsets(old(t for t in vector(self.table, "Tensors") if t.Name() in used)),
            Shapes=offsets(old(s for s in vector(self.table, "Shapes") if s.Name() in used)),
            Inputs=strings(operand for operand in operands if operand not in kept),
            Outputs=strings(operator.outputs),
        )
        regions = offsets([build(TosaRegion, Name=name, Blocks=offsets([block]))])
        (version,) = old([self.root.Version()])
        builder.Finish(build(TosaGraph, Version=version, Regions=regions), b"TOSA")
        return read(bytes(builder.Output()))


MAIN = b"main"
Execute = Callable[[Block, Operator], Sequence[Array]]


def walk(tosa: bytes, inputs: Sequence[Array], execute: Execute, name: bytes = MAIN) -> list[Array]:
    """Run a block, with `execute` for every operator but constants and control flow."""
    block = Block(tosa, name, inputs)
    # ExecuTorch writes operators in the order in which they run.
    for operator in block.operators:
        if operator.name in CONSTANTS:
            continue
        if follow := CONTROL_FLOW.get(operator.name):
            operands = [block.value(operand) for operand in operator.inputs]
            outputs = follow(operator, operands, lambda x, name: walk(tosa, x, execute, name))
        else:
            outputs = execute(block, operator)
        block.values.update(zip(operator.outputs, outputs, strict=True))
    return [block.value(output) for output in _names(block.table, "Outputs")]


Call = Callable[[Sequence[Array], bytes], Sequence[Array]]


def _branch(operator: Operator, operands: Sequence[Array], call: Call) -> Sequence[Array]:
    blocks = _attribute(operator, CondIfAttribute())
    condition, *inputs = operands
    return call(inputs, blocks.ThenGraph() if condition.item() else blocks.ElseGraph())


def _loop(operator: Operator, operands: Sequence[Array], call: Call) -> Sequence[Array]:
    blocks = _attribute(operator, WhileLoopAttribute())
    while call(operands, blocks.CondGraph())[0].item():
        operands = call(operands, blocks.BodyGraph())
    return operands


CONTROL_FLOW = {"COND_IF": _branch, "WHILE_LOOP": _loop}


def _attribute(operator: Operator, reader: Any) -> Any:
    table = operator.table.Attribute()
    reader.Init(table.Bytes, table.Pos)
    return reader


def _names(table: Any, field: str) -> list[str]:
    return [name.decode() for name in vector(table, field)]
