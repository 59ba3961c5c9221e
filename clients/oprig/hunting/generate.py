"""The jobs of a hunt. Each follows from the seed and its own number alone."""

import random
from collections import defaultdict
from dataclasses import replace
from typing import Any

from oprig.diagnosis.steps import PlainStep
from oprig.hunting.ops import OPS
from oprig.hunting.sketch import MOST_ELEMENTS, Call, Op, Role, Sketch, Unfit, Value, require

STEP_COUNTS = (2, 2, 3, 3, 3, 3, 4, 5)
MOST_RANK = 5
SIZES = (0.005, 2000)
ROLES: tuple[Role, ...] = ("activation", "movement", "layer", "arithmetic", "reduction", "logic")
# The weight of each role after a step of each. Compilers fuse activations into what comes before
# them and move them across data movement, so those meet most often.
FOLLOWS: dict[Role | None, tuple[int, ...]] = {
    None: (3, 4, 5, 3, 2, 1),
    "activation": (3, 6, 2, 2, 2, 1),
    "movement": (4, 3, 4, 2, 3, 1),
    "layer": (6, 4, 2, 2, 1, 1),
    "arithmetic": (5, 4, 2, 3, 1, 1),
    "reduction": (4, 5, 1, 3, 1, 1),
    "logic": (2, 3, 1, 2, 1, 4),
}

FAMILIES: dict[Role, dict[str, list[Op]]] = defaultdict(lambda: defaultdict(list))
for _op in OPS:
    FAMILIES[_op.role][_op.family].append(_op)


def generate(seed: int, number: int) -> dict[str, Any]:
    """The `graph`, `inputs`, `outputs` and `seed` of a job."""
    sketch = Sketch(random.Random(f"{seed}/{number}"))
    count = sketch.one_of(*STEP_COUNTS)
    steps: list[PlainStep] = []
    results: list[Value] = []
    role = None
    while len(steps) < count:
        op = _draw_op(sketch, role)
        if not (call := _fit(sketch, op, results)):
            continue
        step, role = (
            PlainStep(f"s{len(steps)}", op.name, _plain(call.args), call.kwargs or {}),
            op.role,
        )
        made = _named(step.reference, call.results)
        steps.append(step)
        results += sketch.rng.sample(made, len(made))
        sketch.values += made
    read = {reference for step in steps for reference in step.uses}
    outputs = [v.reference for v in results if v.reference not in read or sketch.chance(0.06)]
    return {
        "graph": [step.to_json() for step in steps],
        "inputs": sketch.inputs,
        "outputs": outputs,
        "seed": sketch.rng.randrange(2**31),
    }


def _draw_op(sketch: Sketch, after: Role | None) -> Op:
    """Twenty curves are one case to a compiler, so a family's size counts only so far."""
    (role,) = sketch.rng.choices(ROLES, FOLLOWS[after])
    families = list(FAMILIES[role].values())
    (family,) = sketch.rng.choices(families, [min(len(ops) + 1, 7) for ops in families])
    return sketch.rng.choice(family)


def _fit(sketch: Sketch, op: Op, results: list[Value]) -> Call | None:
    """The first step gets an input to suit it, so that choosy ops are not rare."""
    inputs, values = len(sketch.inputs), len(sketch.values)
    for _ in range(2 if results else 50):
        try:
            return _draw_call(sketch, op, results)
        except Unfit:
            del sketch.inputs[inputs:], sketch.values[values:]
    return None


def _draw_call(sketch: Sketch, op: Op, results: list[Value]) -> Call:
    if not results:
        x = sketch.fresh(sketch.shape(), sketch.one_of(*op.takes[:1] * 20, *op.takes))
    else:
        x = results[-1] if sketch.chance(0.8) else sketch.rng.choice(sketch.values)
    require(x.kind in op.takes)
    call = op.build(sketch, x)
    for result in _named("", call.results):
        require(0 < result.elements <= MOST_ELEMENTS and result.rank <= MOST_RANK)
        require(SIZES[0] <= result.size <= SIZES[1])
    return call


def _named(reference: str, results: Value | list[Value]) -> list[Value]:
    if isinstance(results, Value):
        return [replace(results, reference=reference)]
    return [replace(item, reference=f"{reference}[{n}]") for n, item in enumerate(results)]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.reference if isinstance(value, Value) else value
