"""Detects a model that was left in training mode."""

from collections.abc import Iterator

from oprig.job.plan import Plan

LEAVE_TRAINING = "call `model.eval()` before you check, export or quantize it"
SWITCHES = ("training", "use_input_stats")


def normalizing_by_batch(plan: Plan) -> Iterator[str]:
    """Yields the nodes that have running statistics, and do not use them."""
    for name, call in plan.calls.items():
        given = call.arguments
        if given.get("running_mean") is not None and any(map(given.get, SWITCHES)):
            yield name
