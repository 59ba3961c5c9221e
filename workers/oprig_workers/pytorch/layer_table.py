"""What following saw, by the layers that the user knows."""

from collections import Counter
from itertools import groupby

from oprig.job.plan import Plan
from oprig.protocol.result import Layer
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.reference import Followed
from oprig_workers.pytorch.following import Follower, Sighting
from oprig_workers.pytorch.layers import Stretch


def tabulate(ways: list[list[Array]], follower: Follower, plan: Plan) -> Followed:
    """A step such as a softmax is rounded several times, and has one row."""
    shown = [one for one in follower.sightings if one.stretch.computing or one.wrong]
    groups = groupby(shown, lambda sighting: _step_of(sighting.stretch))
    cycles: Counter[str] = Counter()
    for (node, _), count in follower.trace.cycles.items():
        cycles[node] += count
    layers = [_layer(step, list(group), plan, cycles) for step, group in groups]
    first = next((sighting for sighting in shown if sighting.wrong), None)
    # In 16 bits, a layer can be many steps off and the outputs still well within their tolerance.
    biased = any(one.bias and (one.stretch.grid.is_8_bit or not one.misses) for one in shown)
    fault = _describe(first, plan) if first else None
    in_a_sum = first is not None and first.stretch.is_sum
    curve = max(follower.coarseness, key=follower.coarseness.__getitem__, default=None)
    step = curve and _step_of(follower.curves[curve])
    coarsest = next((layer for layer in layers if layer.step == step), None)
    return Followed(ways, layers, fault, in_a_sum, biased, coarsest)


def _step_of(stretch: Stretch) -> str:
    return next((node.step for node in stretch.computing or stretch.nodes if node.step), "input")


def _names(step: str, plan: Plan) -> tuple[str, str]:
    """The layer's name, and its op."""
    op = plan.calls[step].overload.op if step in plan.calls else "quantize_per_tensor"
    return plan.modules.get(step, op if step == "op" else step), op


def _layer(step: str, sightings: list[Sighting], plan: Plan, cycles: Counter[str]) -> Layer:
    name, op = _names(step, plan)
    steps = [sighting.steps for sighting in sightings if sighting.steps is not None]
    nodes = {node.name for sighting in sightings for node in sighting.stretch.nodes}
    return Layer(
        name=name,
        op=op,
        step=step,
        passed=not any(sighting.wrong for sighting in sightings) if steps else None,
        max_error_steps=max(steps, default=None),
        snr_db=sightings[-1].snr_db,
        cycles=sum(cycles[node] for node in nodes) if nodes & cycles.keys() else None,
    )


def _title(stretch: Stretch, plan: Plan) -> str:
    return "`{}` ({})".format(*_names(_step_of(stretch), plan))


def _describe(sighting: Sighting, plan: Plan) -> str:
    own = _title(sighting.stretch, plan)
    fused = {_title(one, plan) for one in sighting.unseen if one.computing} - {own}
    together = f", or {' or '.join(sorted(fused))}, which is fused into it" * bool(fused)
    if sighting.misses:
        steps = f"{sighting.steps} step{'s' * (sighting.steps != 1)}"
        how = f"{sighting.misses} of {sighting.size} elements are up to {steps} off"
    else:
        how = f"its elements are off by a steady {sighting.bias:+.2g} steps"
    return f"the first wrong layer is {own}{together}: {how}"
