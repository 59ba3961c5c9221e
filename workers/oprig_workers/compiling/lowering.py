"""From an exported module to a `.pte`, with a record of what went where."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from oprig.protocol.result import HostOp
from oprig_workers.compiling.backends import Backend
from oprig_workers.compiling.build import Build

NO_REASON = "the partitioner gives no reason"
NO_PARTITIONER = "the target has no delegate"


class _Witness:
    """Sees the graph that a partitioner is given, and hears why it leaves a node out."""

    def __init__(self, partitioner: Any) -> None:
        self.edge_ops: list[str] = []
        self.reasons: dict[tuple[str, str], str] = {}
        self._tag_module = partitioner._tag_module
        self._depth = 0
        partitioner._tag_module = self._watch

    def _watch(self, module: torch.fx.GraphModule, program: Any, reporter: Any, *rest: Any) -> Any:
        # It calls itself for the branches of control flow, which the outer call has covered.
        if not self._depth:
            self.edge_ops = [op for _, op in calls_in(module)]
        self._depth += 1
        tags = self._tag_module(module, program, reporter, *rest)
        self._depth -= 1
        for node, reason in reporter._rejected_nodes.items():
            if op := _op_name(node):
                self.reasons[op, node.name] = " ".join(reason.split())
        return tags

    def reason(self, op: str, node: str) -> str:
        # Lowering may rename a node.
        alike = (reason for (other, _), reason in self.reasons.items() if other == op)
        return self.reasons.get((op, node)) or next(alike, NO_REASON)


def lower(
    exported: torch.export.ExportedProgram,
    backend: Backend | None,
    spec: Any,
    state: Sequence[str],
) -> Build:
    aten_ops = [op for _, op in calls_in(exported.graph_module)]
    partitioners = [backend.partitioner(spec)] if backend else []
    witness = _Witness(partitioners[0]) if backend else None
    with backend.watch() if backend else nullcontext({}) as sources:
        edge = to_edge_transform_and_lower(
            exported,
            partitioner=partitioners,
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    host_ops = [
        HostOp(op=op, reason=witness.reason(op, node) if witness else NO_PARTITIONER)
        for node, op in calls_in(edge.exported_program().graph_module)
    ]
    # Without this pass, a program's state starts as whatever its memory held.
    passes = [InitializedMutableBufferPass(list(state))] if state else []
    program = edge.to_executorch(ExecutorchBackendConfig(passes=passes))
    edge_ops = witness.edge_ops if witness else [host_op.op for host_op in host_ops]
    return Build(bytes(program.buffer), aten_ops, edge_ops, host_ops, sources, _written(program))


def _written(program: Any) -> dict[str | int, int]:
    exported, (plan,) = program.exported_program(), program.executorch_program.execution_plan
    signature = exported.graph_signature
    fed = list(signature.user_inputs)
    positions = map(fed.index, signature.user_inputs_to_mutate.values())
    rows: dict[str | int, int] = {position: plan.inputs[position] for position in positions}
    for node in exported.graph.find_nodes(op="placeholder"):
        name = signature.inputs_to_buffers.get(node.name)
        if name in signature.buffers_to_mutate.values():
            rows[name] = _row_at(plan, node.meta["spec"])
    return rows


def _row_at(plan: Any, spec: Any) -> int:
    """A program has no names. But a buffer keeps its place, and comes before its views."""
    places = (getattr(value.val, "allocation_info", None) for value in plan.values)
    wanted = spec.mem_id, spec.mem_offset
    return next(
        r for r, at in enumerate(places) if at and (at.memory_id, at.memory_offset) == wanted
    )


def calls_in(module: torch.nn.Module) -> Iterator[tuple[str, str]]:
    """The name of each node that calls an op, and the op, branches included."""
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            if op := _op_name(node):
                yield node.name, op


def _op_name(node: torch.fx.Node) -> str | None:
    schema = getattr(node.target, "_schema", None) if node.op == "call_function" else None
    return schema and f"{schema.name.partition('::')[2]}.{schema.overload_name or 'default'}"
