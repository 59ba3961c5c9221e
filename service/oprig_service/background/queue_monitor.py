"""Watches whether the queue moves. It only reads, so it goes on when the rest has stopped."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from oprig.rules.need import NO_WORKER, Need
from oprig_service.settings import Settings
from oprig_service.store import job_states, live_workers, queue_order
from oprig_service.store.database import Database
from oprig_service.store.tables import now

BEAT_S = 1.0


class QueueStatus(NamedTuple):
    still_s: float = 0
    """A job has waited this long while no worker was at work."""
    stall: str | None = None
    """This gives the reason, once that has been too long."""
    ours: bool = False
    """This is true if the service is at fault, and not a lab that has yet to start a worker."""


class QueueMonitor:
    def __init__(
        self, database: Database, settings: Settings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.reading = QueueStatus()
        self._database = database
        self._settings = settings
        self._clock = clock
        self._watched: str | None = None
        self._since = clock()

    def take(self) -> None:
        settings = self._settings
        with self._database.read() as sql:
            silent_since = now() - timedelta(seconds=settings.lease_s)
            calling = {
                worker for worker, _, seen in live_workers.last_seen(sql) if seen > silent_since
            }
            held, heads, offers = (
                job_states.all_held(sql),
                queue_order.heads(sql),
                live_workers.all_offers(sql),
            )
            waits_on = self._watched and job_states.unfinished_among(sql, [self._watched])
        # One job is watched until it ends, so that new ones do not look like movement.
        if not waits_on or any(attempt.worker in calling for attempt in held):
            unfinished = [*(attempt.job_id for attempt in held), *(head.job_id for head in heads)]
            self._watched, self._since = next(iter(unfinished), None), self._clock()
        still_s = round(self._clock() - self._since, 1) if self._watched else 0
        unmet = calling and all(Need.parse(head.need).objection(offers) for head in heads)
        if still_s < settings.stall_s + (settings.no_runner_s if unmet else 0):
            self.reading = QueueStatus(still_s)
        elif held:
            self.reading = QueueStatus(
                still_s, "a silent worker's job is not taken back", ours=True
            )
        elif calling:
            self.reading = QueueStatus(still_s, "workers are live, but take no job", ours=True)
        else:
            self.reading = QueueStatus(still_s, NO_WORKER, ours=settings.workers > 0)
