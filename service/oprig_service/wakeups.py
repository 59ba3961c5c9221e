"""Lets a request sleep until something that it waits for may have changed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class Wakeups:
    def __init__(self) -> None:
        self._sleepers: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        self._closed = False

    def notify(self) -> None:
        """Wake every sleeper. Any thread may call this."""
        for event, loop in self._sleepers.copy().items():
            loop.call_soon_threadsafe(event.set)

    def close(self) -> None:
        """End all waiting, so that the server need not sit out its long polls."""
        self._closed = True
        self.notify()

    async def until(self, check: Callable[[], Awaitable[T]], timeout_s: float) -> T:
        """Give the first true answer of `check`, or its last one if the time runs out."""
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + timeout_s
        self._sleepers[event] = loop
        try:
            while not (answer := await check()) and loop.time() < deadline and not self._closed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), deadline - loop.time())
                event.clear()
            return answer
        finally:
            del self._sleepers[event]
