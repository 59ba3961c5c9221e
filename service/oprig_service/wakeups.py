"""Lets a request sleep until what it waits for has happened."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

QUEUE = "queue"
"""This is the topic for new work. Every other topic is the id of a job or run, for its end."""


class Wakeups:
    def __init__(self) -> None:
        self._sleepers: dict[str, dict[asyncio.Event, asyncio.AbstractEventLoop]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def topics(self) -> set[str]:
        with self._lock:
            return set(self._sleepers)

    def notify(self, topics: Iterable[str]) -> None:
        """Any thread may call this."""
        with self._lock:
            for topic in topics:
                for event, loop in self._sleepers.get(topic, {}).items():
                    loop.call_soon_threadsafe(event.set)

    def close(self) -> None:
        """Ends all waiting, so that the server need not sit out its long polls."""
        self._closed = True
        self.notify(self.topics())

    async def until(self, topic: str, check: Callable[[], Awaitable[T]], timeout_s: float) -> T:
        """Returns the first true answer of `check`, or its last one if the time runs out."""
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + timeout_s
        with self._lock:
            self._sleepers.setdefault(topic, {})[event] = loop
        try:
            while not (answer := await check()) and loop.time() < deadline and not self._closed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), deadline - loop.time())
                event.clear()
            return answer
        finally:
            with self._lock:
                del self._sleepers[topic][event]
                if not self._sleepers[topic]:
                    del self._sleepers[topic]
