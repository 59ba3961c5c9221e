"""Repeats a task in a thread of its own."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from oprig.errors import OprigError

STOP_S = 10

log = logging.getLogger("oprig")


class BackgroundTask:
    def __init__(self, what: str, work: Callable[[], object], every_s: float) -> None:
        self._what = what
        self._work = work
        self._every_s = every_s
        self._due = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        self._due.set()
        self._thread.join(STOP_S)

    def hurry(self) -> None:
        self._due.set()

    def _repeat(self) -> None:
        trouble = None
        while not self._stopping:
            self._due.clear()
            try:
                self._work()
                if trouble:
                    log.warning("can %s again", self._what)
                trouble = None
            except Exception as error:
                # An outage passes, and is worth one line.
                if trouble is not type(error):
                    expected = isinstance(error, OprigError)
                    log.error("cannot %s: %s", self._what, error, exc_info=not expected)
                trouble = type(error)
            if not self._stopping:
                self._due.wait(self._every_s)
