"""Leaves out a trace that would change nothing."""

import operator
from typing import Any
from weakref import WeakSet

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule

_decompose = ExportedProgram.run_decompositions
_retraced: WeakSet[GraphModule] = WeakSet()


def decompose_if_needed(program: ExportedProgram, table: Any = None) -> ExportedProgram:
    """Lowering traces a graph three times. After the first, most have nothing left to change."""
    settled = (
        table is not None
        and program.graph_module in _retraced
        and all(
            spec.kind == OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs
        )
        and all(_traces_to_itself(node, table) for node in program.graph.nodes)
    )
    if not settled:
        program = _decompose(program, table)
        _retraced.add(program.graph_module)
    return program


def _traces_to_itself(node: torch.fx.Node, table: Any) -> bool:
    op = node.target
    if node.op in ("placeholder", "output") or op is operator.getitem:
        return True
    return (
        isinstance(op, OpOverload)
        and op.namespace in ("aten", "quantized_decomposed")
        and op not in table
        and torch.Tag.maybe_aliasing_or_mutating not in op.tags
        and all(argument.alias_info is None for argument in op._schema.arguments)
    )
