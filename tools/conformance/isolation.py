"""Run a function over many items in a child process that may crash, hang or leak."""

import multiprocessing
import os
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


@dataclass(frozen=True)
class Lost:
    """Stands for the answer of an item whose process died or hung."""

    reason: str


def isolated(
    function: Callable[[Item], Answer], items: Sequence[Item], *, timeout_s: float, log: Path
) -> Iterator[tuple[Item, Answer | Lost]]:
    """Yield each item with its answer, in order. What the children print goes to `log`."""
    # Forked, so that a new child starts with the imports done and items need not be picklable.
    context = multiprocessing.get_context("fork")
    waiting = deque(items)
    while waiting:
        batch = list(islice(waiting, ITEMS_PER_CHILD))
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(function, batch, receiver, sender, log))
        child.start()
        sender.close()
        try:
            for item in batch:
                waiting.popleft()
                if not receiver.poll(timeout_s):
                    yield item, Lost(f"no answer in {timeout_s:g} s")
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
    receiver: Connection,
    sender: Connection,
    log: Path,
) -> None:
    # With this end closed, a child whose parent has gone stops at its next answer.
    receiver.close()
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    for item in batch:
        sender.send(function(item))


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"the process died of {signal.Signals(-code).name}"
    return f"the process exited with status {code}"
