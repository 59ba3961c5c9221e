"""What following saw, by the layers that the user knows."""

from collections import Counter

from oprig.job.plan import Plan
from oprig.protocol.result import Layer
from oprig_workers.judging.layers import LayerCheck, title
from oprig_workers.pytorch.following import Follower
from oprig_workers.pytorch.layers import Stretch


def layer_checks(follower: Follower, plan: Plan) -> list[LayerCheck]:
    cycles: Counter[str] = Counter()
    for (node, _), count in follower.trace.cycles.items():
        cycles[node] += count
    checks = []
    for one in follower.sightings:
        if not (one.stretch.computing or one.wrong):
            continue
        nodes, step = [node.name for node in one.stretch.nodes], _step_of(one.stretch)
        name, op = _names(step, plan)
        # A node that two stretches share counts in the first.
        own = [cycles.pop(node) for node in nodes if node in cycles]
        figures = {"max_error_steps": one.steps, "snr_db": one.snr_db}
        fused = {title(*_names(_step_of(other), plan)) for other in one.unseen if other.computing}
        check = LayerCheck(
            key=one.key,
            row=Layer(name=name, op=op, step=step, cycles=sum(own) if own else None, **figures),
            misses=one.misses,
            bias=one.bias,
            fused=sorted(fused - {title(name, op)}),
            table_error=follower.coarseness.get(nodes[0]) if nodes else None,
        )
        checks.append(check)
    return checks


def _step_of(stretch: Stretch) -> str:
    return next((node.step for node in stretch.computing or stretch.nodes if node.step), "input")


def _names(step: str, plan: Plan) -> tuple[str, str]:
    """The layer's name, and its op."""
    op = plan.calls[step].overload.op if step in plan.calls else "quantize_per_tensor"
    return plan.modules.get(step, op if step == "op" else step), op
