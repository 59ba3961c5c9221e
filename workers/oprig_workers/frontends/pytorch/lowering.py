"""Lowers an exported module to a `.pte`, and records which ops went where."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from oprig.job.recipe import passes_for
from oprig.job.schema import Job
from oprig.job.schemes import ARM_MARK
from oprig.protocol.result import HostOp
from oprig_workers.frontends.pytorch.build import LoweredProgram, Provenance
from oprig_workers.frontends.pytorch.graphs import steps_of
from oprig_workers.frontends.pytorch.model import NODE, STEP
from oprig_workers.frontends.pytorch.quantized_io import QuantizedIo, with_quantized_io
from oprig_workers.internals import private
from oprig_workers.judging.expectations import LEFT_IN_FLOATS
from oprig_workers.messages.clues import leaving
from oprig_workers.programs.program import DelegateSource
from oprig_workers.targets.executorch import compile_spec, partitioner_for, watch_compilers

NO_REASON = "the partitioner gives no reason"
NOT_QUANTIZED = "not marked as quantized"
NO_PARTITIONER = "the target has no delegate"


def lower(job: Job, exported: torch.export.ExportedProgram, state: Sequence[str]) -> LoweredProgram:
    """`state` names the buffers that the model writes to."""
    steps = _mark_nodes(job, exported)
    with private.watch_origins(NODE) as origins, leaving(Provenance(origins, steps)):
        return replace(_lower(job, exported, state, steps), origins=origins, steps=steps)


def _mark_nodes(job: Job, exported: torch.export.ExportedProgram) -> dict[str, str]:
    """Returns the job's node for each mark under `NODE`. A float graph gets its marks here."""
    calls = [node for node in exported.graph.nodes if node.op == "call_function"]
    steps: dict[str, str] = {}
    for node, step in zip(calls, steps_of(calls, [*job.plan.calls]), strict=True):
        node.meta["custom"] = custom = {NODE: node.name} | node.meta.get("custom", {})
        steps |= {custom[NODE]: step} if step else {}
    return steps


def step_in(meta: Mapping[str, Any], steps: Mapping[str, str]) -> str | None:
    """Returns the job's node that an fx node with this `meta` comes from."""
    custom = meta.get("custom", {})
    return steps.get(custom.get(NODE)) or custom.get(STEP)


def _lower(
    job: Job, exported: torch.export.ExportedProgram, state: Sequence[str], steps: Mapping[str, str]
) -> LoweredProgram:
    aten_ops, sources, seen = _ops_in(exported.graph_module), {}, None
    partitioners = list(filter(None, [partitioner_for(job)]))
    with ExitStack() as watching:
        if partitioners:
            sources = watching.enter_context(watch_compilers())
            seen = watching.enter_context(private.watch_partitioner(partitioners[0], _ops_in))
        edge = to_edge_transform_and_lower(
            exported, partitioner=partitioners, compile_config=private.edge_config()
        )
    edge, io = with_quantized_io(edge) if job.has_quantized_io else (edge, QuantizedIo())
    if passes := passes_for(job):
        edge = edge.transform([resolve_name(path)() for path in passes])
    host_ops = _host_ops(job, edge.exported_program().graph_module, seen, steps)
    # Without this pass, a program's state starts as whatever its memory held.
    passes = [InitializedMutableBufferPass(list(state))] if state else []
    program = edge.to_executorch(ExecutorchBackendConfig(passes=passes))
    edge_ops = seen.ops if seen else [host_op.op for host_op in host_ops]
    pte, written = bytes(program.buffer), _written(program)
    return LoweredProgram(pte, aten_ops, edge_ops, host_ops, sources, written, io=io)


def recompile_with_vela(build: LoweredProgram, job: Job) -> LoweredProgram:
    """Returns the same program, with each of its TOSA graphs put through Vela for this job."""
    spec, blobs = compile_spec(job), {}
    sources: dict[bytes, DelegateSource] = {}
    for blob, source in build.sources.items():
        with watch_compilers() as made, leaving(Provenance(build.origins, build.steps)):
            private.compile_tosa(source.tosa, spec)
        (blobs[blob],) = made
        sources |= made
    file = private.read_pte(build.pte)
    for stored in file.program.backend_delegate_data:
        stored.data = blobs[bytes(stored.data)]
    for delegate in file.program.execution_plan[0].delegates:
        delegate.compile_specs = private.compile_specs(spec)
    # Reading leaves an empty list, which would take bytes that a fresh compile does not write.
    file.program.named_data = None
    return replace(build, pte=private.write_pte(file), sources=sources)


def _host_ops(
    job: Job, module: torch.nn.Module, seen: private.Partitioning | None, steps: Mapping[str, str]
) -> list[HostOp]:
    if seen is None:
        return [HostOp(op=op, reason=NO_PARTITIONER) for _, op in calls_in(module)]
    found = [
        HostOp(op=op, reason=_reason(seen, op, node, steps), step=step_in(node.meta, steps))
        for node, op in calls_in(module)
    ]
    # The partitioner refuses some parts of such a layer for their op, which is beside the point.
    unquantized = {one.step for one in found if NOT_QUANTIZED in one.reason}
    for one in found:
        if one.step in job.plan.calls:
            one.layer = job.plan.modules.get(one.step, one.step) if job.graph else None
            by_quantizer = one.step in unquantized and job.is_quantized
            one.blame = "quantizer" if by_quantizer else "partitioner"
            one.blame = "job" if one.reason == LEFT_IN_FLOATS else one.blame
    return found


def _reason(
    seen: private.Partitioning, op: str, host: torch.fx.Node, steps: Mapping[str, str]
) -> str:
    if host.meta.get("custom", {}).get(ARM_MARK, {}).get("quantized") is False:
        return LEFT_IN_FLOATS
    own = step_in(host.meta, steps)
    # Lowering may rename a node.
    nearest = min(
        (node for node in seen.rejected if _op_name(node) == op),
        key=lambda node: (step_in(node.meta, steps) != own, node.name != host.name),
        default=None,
    )
    return " ".join(seen.rejected.get(nearest, NO_REASON).split())


def _ops_in(module: torch.nn.Module) -> list[str]:
    return [op for _, op in calls_in(module)]


def _written(program: Any) -> dict[str | int, int]:
    exported, plan = program.exported_program(), program.executorch_program.execution_plan[0]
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


def calls_in(module: torch.nn.Module) -> Iterator[tuple[torch.fx.Node, str]]:
    """Yields each node that calls an op, with that op, branches included."""
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            if op := _op_name(node):
                yield node, op


def _op_name(node: torch.fx.Node) -> str | None:
    schema = getattr(node.target, "_schema", None) if node.op == "call_function" else None
    return schema and f"{schema.name.partition('::')[2]}.{schema.overload_name or 'default'}"
