"""Turns the layer-wise checks into rows for the layers that the user knows."""

from collections import Counter

from oprig.job.plan import Plan
from oprig.protocol.result import Layer
from oprig_workers.frontends.pytorch.graphs import FxGraph
from oprig_workers.frontends.pytorch.layerwise import LayerwiseReference
from oprig_workers.frontends.pytorch.segments import QuantizedSegment
from oprig_workers.judging.layers import LayerCheck, title


def layer_checks(follower: LayerwiseReference, plan: Plan) -> list[LayerCheck]:
    cycles: Counter[str] = Counter()
    for (node, _), count in follower.trace.cycles.items():
        cycles[node] += count
    checks = []
    for one in follower.checks:
        if not (one.segment.computing or one.wrong):
            continue
        nodes, step = [node.name for node in one.segment.nodes], _step_of(one.segment)
        name, op = name_and_op(step, plan)
        # A node that two segments share counts in the first.
        own = [cycles.pop(node) for node in nodes if node in cycles]
        figures = {"max_error_steps": one.lsbs, "snr_db": one.snr_db}
        fused = {
            title(*name_and_op(_step_of(other), plan)) for other in one.unseen if other.computing
        }
        check = LayerCheck(
            key=one.key,
            row=Layer(name=name, op=op, step=step, cycles=sum(own) if own else None, **figures),
            misses=one.misses,
            bias=one.bias,
            fused=sorted(fused - {title(name, op)}),
            table_error=follower.lut_errors.get(nodes[0]) if nodes else None,
        )
        checks.append(check)
    return checks


def node_names(graph: FxGraph, plan: Plan) -> dict[str, str]:
    return {node.name: name_and_op(node.step, plan)[0] for node in graph.nodes if node.step}


def _step_of(segment: QuantizedSegment) -> str:
    return next((node.step for node in segment.computing or segment.nodes if node.step), "input")


def name_and_op(step: str, plan: Plan) -> tuple[str, str]:
    """Returns the layer's name and its op."""
    op = plan.calls[step].overload.op if step in plan.calls else "quantize_per_tensor"
    return plan.modules.get(step, op if step == "op" else step), op
