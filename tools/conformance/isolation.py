"""Run a function over many items in a child process that may crash, hang or leak."""

import faulthandler
import multiprocessing
import os
import resource
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

ITEMS_PER_CHILD = 400
# Limits are in CPU time, so that a busy machine changes no answer. A deadlock uses none.
WALL_TIME_FACTOR = 20


@dataclass(frozen=True)
class Lost:
    """Stands for the answer of an item whose process died or hung."""

    reason: str


OUT_OF_TIME = Lost("the process used up its time")


def isolated(
    function: Callable[[Item], Answer], items: Sequence[Item], *, cpu_s: float, log: Path
) -> Iterator[tuple[Item, Answer | Lost]]:
    """Yield each item with its answer, in order. What the children print goes to `log`."""
    # Forked, so that a new child starts with the imports done and items need not be picklable.
    context = multiprocessing.get_context("fork")
    waiting = deque(items)
    while waiting:
        batch = list(islice(waiting, ITEMS_PER_CHILD))
        receiver, sender = context.Pipe(duplex=False)
        arguments = function, batch, cpu_s, receiver, sender, log
        child = context.Process(target=_serve, args=arguments)
        child.start()
        sender.close()
        try:
            for item in batch:
                waiting.popleft()
                if not receiver.poll(cpu_s * WALL_TIME_FACTOR):
                    yield item, OUT_OF_TIME
                    break
                try:
                    answer = receiver.recv()
                except EOFError:
                    child.join()
                    yield item, Lost(_describe_exit(child.exitcode))
                    break
                yield item, answer
        finally:
            child.kill()
            child.join()
            receiver.close()


def _serve(
    function: Callable[[Item], Answer],
    batch: list[Item],
    cpu_s: float,
    receiver: Connection,
    sender: Connection,
    log: Path,
) -> None:
    # With this end closed, a child whose parent has gone stops at its next answer.
    receiver.close()
    # Readable too, as the worker looks there for what a kernel said.
    with log.open("a+b") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    for item in batch:
        signal.setitimer(signal.ITIMER_PROF, cpu_s)
        sender.send(function(item))


def _describe_exit(code: int | None) -> str:
    if code == -signal.SIGPROF:
        return OUT_OF_TIME.reason
    if code is not None and code < 0:
        return f"the process died of {signal.Signals(-code).name}"
    return f"the process exited with status {code}"
