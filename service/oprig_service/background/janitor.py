"""Finds a worker that has stopped calling, and a job that no worker can take."""

import time
from collections.abc import Callable
from datetime import timedelta

from oprig.rules.need import Need
from oprig_service.dispatcher import Dispatcher
from oprig_service.settings import Settings
from oprig_service.store import job_states, live_workers, queue_order
from oprig_service.store.tables import now
from oprig_service.wakeups import QUEUE

ROUND_S = 0.25
# Workers take a moment to notice a toolchain that has just been added.
NEW_TOOLCHAIN_S = 3


class Janitor:
    def __init__(
        self, dispatcher: Dispatcher, settings: Settings, kill_local: Callable[[str], bool]
    ) -> None:
        self._dispatcher = dispatcher
        self._settings = settings
        self._kill_local = kill_local
        self._unmet_since: dict[str, float] = {}
        self._up_since = self._last_round = time.monotonic()

    def make_round(self) -> None:
        dispatcher = self._dispatcher
        waited_for = dispatcher.wakeups.topics() if dispatcher.database.shared else set()
        with dispatcher.database.read() as sql:
            seen = live_workers.last_seen(sql)
            offers = live_workers.all_offers(sql)
            needs = [head.need for head in queue_order.heads(sql)]
            going = job_states.unfinished_among(sql, waited_for)
        # What another API process did wakes nobody here.
        dispatcher.wakeups.notify(waited_for - going - (set() if needs else {QUEUE}))

        moment, lease_s = time.monotonic(), self._settings.lease_s
        if moment - self._last_round > lease_s / 3:
            # The service or its database was away, so nobody could call. Every clock starts again.
            self._up_since, self._unmet_since = moment, {}
        for worker, local, last_seen in seen if moment - self._up_since > lease_s else ():
            if now() - last_seen > timedelta(seconds=lease_s):
                self._lose(worker, local)

        unmet = [need for need in needs if offers and Need.parse(need).objection(offers)]
        self._unmet_since = {need: self._unmet_since.get(need, moment) for need in unmet}
        # Local workers are all alike, so what one lacks, none will bring later.
        alone = not self._settings.redis and all(local for _, local, _ in seen)
        for need, since in self._unmet_since.items():
            notice_s = 0 if Need.parse(need).has_toolchain(offers) else NEW_TOOLCHAIN_S
            if moment - since >= (notice_s if alone else self._settings.no_runner_s):
                while dispatcher.refuse(need) and time.monotonic() < moment + 1:
                    pass
        self._last_round = time.monotonic()

    def _lose(self, worker: str, local: bool) -> None:
        if local and not self._kill_local(worker):
            self._dispatcher.strike_off(worker, "interrupted", "its service stopped")
        else:
            reason = f"the worker {worker} was silent for {self._settings.lease_s:g} s"
            self._dispatcher.strike_off(worker, "lab", reason)
