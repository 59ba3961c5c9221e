"""A counter on the terminal. The usual progress bars start a thread, and the sweep forks."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def counted(items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
    for done, item in enumerate(items, start=1):
        if sys.stderr.isatty():
            end = "\n" if done == total else ""
            print(f"\r{label}: {done:,} of {total:,}", end=end, file=sys.stderr, flush=True)
        yield item
