"""Chooses which of the jobs at the head of the queue a worker gets."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from oprig.protocol.records import Offer
from oprig.rules.need import Need
from oprig_service.store.queue_order import Head

# An idle worker takes a job sooner than this, and a toolchain takes far longer to load.
LEFT_TO_THE_WARM = timedelta(seconds=2)


def next_for(
    heads: Sequence[Head],
    own: Sequence[Offer],
    everyones: Sequence[Offer],
    now: datetime,
    stay: bool,
    worker: str = "",
) -> Head | None:
    """A job goes only to a worker with the best runner that any live worker has for it.

    With `stay`, jobs for a toolchain that the worker has loaded go first within their priority.
    """
    cold: Head | None = None
    for head in heads:
        if cold and head.rank != cold.rank:
            break
        need = Need.parse(head.need)
        runner = need.best_runner(own)
        if runner is None or runner != need.best_runner([*own, *everyones]):
            continue
        is_new = abs(now - head.created_at) < LEFT_TO_THE_WARM
        if need.worker not in (None, worker) and is_new:
            continue
        if need.is_warm(own):
            return head
        if need.is_warm(everyones) and is_new:
            continue
        if not stay:
            return head
        cold = cold or head
    return cold
