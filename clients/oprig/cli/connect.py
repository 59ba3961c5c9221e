"""Connects a command to the service that it names, or to a private one."""

import argparse
import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

from oprig import settings
from oprig.cli.command import add_flag
from oprig.client.asynchronous import AsyncClient
from oprig.client.blocking import Client
from oprig.client.local import local_service

T = TypeVar("T")


def add_server(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, settings.SERVER)


def add_workers(parser: argparse.ArgumentParser) -> None:
    kind = settings.whole_number(1)
    add_flag(parser, settings.WORKERS, meaning="for the private service", kind=kind)


def with_service(
    server: str | None,
    workers: int,
    talk: Callable[[AsyncClient], Awaitable[T]],
    toolchain: str | None = None,
    *,
    tflite: bool = False,
) -> T:
    """Runs `talk` with an async client. Ctrl-C or SIGTERM cancels it."""

    async def main(url: str) -> T:
        task = asyncio.current_task()
        assert task is not None
        loop = asyncio.get_running_loop()
        with ExitStack() as stack:
            # Windows has no `loop.add_signal_handler`.
            for stop in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(stop, lambda *_: loop.call_soon_threadsafe(task.cancel))
                stack.callback(signal.signal, stop, before)
            async with AsyncClient(url) as client:
                return await talk(client)

    private = local_service(workers=workers, toolchain=toolchain, tflite=tflite)
    with nullcontext(server) if server else private as url:
        try:
            return asyncio.run(main(url))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None


@contextmanager
def connect(
    server: str | None, *, workers: int, toolchain: str | None = None, tflite: bool = False
) -> Iterator[Client]:
    with ExitStack() as stack:
        private = local_service(workers=workers, toolchain=toolchain, tflite=tflite)
        url = server or stack.enter_context(private)
        yield stack.enter_context(Client(url))
