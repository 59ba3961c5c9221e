"""A worker's shortcuts, and two bolder ones: a sweep lowers thousands of tests, and audits them."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule

from oprig_workers.internals import shortcuts

_decompose = ExportedProgram.run_decompositions


def _decompose_if_needed(program: ExportedProgram, table: Any = None) -> ExportedProgram:
    """Lowering traces a graph three times, though most have nothing to gain from any of them."""
    module = program.graph_module
    if table is None or not _is_functional(module) or _calls_any(module, table):
        program = _decompose(program, table)
    return program


def _calls_any(module: GraphModule, table: Any) -> bool:
    return any(isinstance(n.target, OpOverload) and n.target in table for n in module.graph.nodes)


def _is_functional(module: GraphModule) -> bool:
    return all(
        node.target is operator.getitem
        or (isinstance(node.target, OpOverload) and not _aliases(node.target))
        for node in module.graph.nodes
        if node.op == "call_function"
    )


def _aliases(op: OpOverload) -> bool:
    declared = any(arg.alias_info is not None for arg in op._schema.arguments)
    return declared or torch.Tag.maybe_aliasing_or_mutating in op.tags


def _export_without_dynamo(*args: Any, strict: bool, **kwargs: Any) -> Any:
    return torch.export.export(*args, strict=False, **kwargs)


PATCHES: dict[str, Any] = {
    "executorch.backends.arm.test.tester.quantize.export": _export_without_dynamo,
    "executorch.backends.test.harness.stages.export.export": _export_without_dynamo,
    "torch.export.ExportedProgram.run_decompositions": _decompose_if_needed,
}


@contextmanager
def applied() -> Iterator[None]:
    with shortcuts.apply() as stack:
        for target, replacement in PATCHES.items():
            stack.enter_context(mock.patch(target, replacement))
        yield
