"""Keeps a worker's lease, and learns when its attempt is no longer wanted."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from oprig.errors import Conflict, Forbidden, NotFound, OprigError
from oprig.protocol.assignment import HEARTBEAT_S, Assignment
from oprig_workers.supervision.link import Link


class Heartbeat:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._current: tuple[Assignment | None, threading.Event] = (None, threading.Event())
        threading.Thread(target=self._beat, daemon=True).start()

    @contextmanager
    def during(self, assignment: Assignment) -> Iterator[threading.Event]:
        """Give an event that is set if the attempt is cancelled, or given to another."""
        self._current = (assignment, over := threading.Event())
        try:
            yield over
        finally:
            self._current = (None, threading.Event())

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_S)
            assignment, over = self._current
            try:
                self._link.heartbeat(assignment)
            except (Conflict, Forbidden, NotFound):
                over.set()
            except OprigError:
                # The service is away. The attempt will still be ours when it is back.
                continue
