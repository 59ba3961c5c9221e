"""Keeps an attempt alive, and learns when it is no longer wanted."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from oprig.assignment import HEARTBEAT_S, Assignment
from oprig.errors import OprigError
from oprig_workers.supervision.link import Link


@contextmanager
def heartbeat(link: Link, assignment: Assignment) -> Iterator[threading.Event]:
    """Give an event that is set once the attempt is over, for whatever reason."""
    over = threading.Event()

    def beat() -> None:
        while not over.wait(HEARTBEAT_S):
            try:
                link.heartbeat(assignment)
            except OprigError:
                over.set()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield over
    finally:
        over.set()
