"""Turns the layer-wise checks into rows for the layers that the user knows."""

from collections import Counter

from oprig.job.plan import Plan
from oprig.protocol.result import Layer
from oprig_workers.frontends.pytorch.each import for_every_sample
from oprig_workers.frontends.pytorch.graphs import FxGraph
from oprig_workers.frontends.pytorch.layerwise import LayerwiseReference
from oprig_workers.frontends.pytorch.segments import QuantizedSegment
from oprig_workers.judging.layers import LayerCheck, title


def layer_checks(follower: LayerwiseReference, plan: Plan) -> list[list[LayerCheck]]:
    """Returns each sample's checks."""
    cycles: Counter[str] = Counter()
    for (node, _), count in follower.trace.cycles.items():
        cycles[node] += count
    checks: list[list[LayerCheck]] = [[] for _ in range(follower.calls.count)]
    for one in follower.checks:
        if not (one.segment.computing or for_every_sample(one.wrong)):
            continue
        nodes, step = [node.name for node in one.segment.nodes], _step_of(one.segment)
        name, op = name_and_op(step, plan)
        # A node that two segments share counts in the first.
        own = [cycles.pop(node) for node in nodes if node in cycles]
        layer = Layer(name=name, op=op, step=step, cycles=sum(own) if own else None)
        fused = {
            title(*name_and_op(_step_of(other), plan)) for other in one.unseen if other.computing
        }
        others = sorted(fused - {title(name, op)})
        table_errors = follower.lut_errors.get(nodes[0]) if nodes else None
        for number, layers in enumerate(checks):
            check = LayerCheck(
                key=one.key,
                layer=layer,
                lsbs=one.lsbs[number],
                snr_db=one.snrs_db[number],
                misses=one.misses[number],
                bias=one.biases[number],
                fused=others,
                table_error=table_errors[number] if table_errors else None,
            )
            layers.append(check)
    return checks


def node_names(graph: FxGraph, plan: Plan) -> dict[str, str]:
    return {node.name: name_and_op(node.step, plan)[0] for node in graph.nodes if node.step}


def _step_of(segment: QuantizedSegment) -> str:
    return next((node.step for node in segment.computing or segment.nodes if node.step), "input")


def name_and_op(step: str, plan: Plan) -> tuple[str, str]:
    """Returns the layer's name and its op."""
    op = plan.calls[step].overload.op if step in plan.calls else "quantize_per_tensor"
    return plan.modules.get(step, op if step == "op" else step), op
