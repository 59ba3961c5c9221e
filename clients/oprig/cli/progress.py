"""Shows a command's progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from oprig.protocol.records import RunSummary

LOG_EVERY_S = 10


def describe(run: RunSummary) -> str:
    finished = run.states["done"] + run.states["cancelled"]
    counts = ", ".join(f"{count} {verdict}" for verdict, count in run.counts.items() if count)
    detail = counts or run.waiting
    running = f"; {run.progress}" if run.progress else ""
    return f"{finished}/{run.total} jobs" + (f": {detail}" if detail else "") + running


@contextmanager
def show_progress() -> Iterator[Callable[[RunSummary], None]]:
    with show_status() as status:
        yield lambda run: status(describe(run))


@contextmanager
def show_status() -> Iterator[Callable[[str], None]]:
    """A terminal gets a spinner, and a CI log gets a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        spinner = Spinner("dots")
        with Live(spinner, console=console, transient=True, redirect_stdout=False):
            yield lambda words: spinner.update(text=Text(words))
        return
    due = 0.0

    def log(words: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            print(words, file=sys.stderr, flush=True)
            due = time.monotonic() + LOG_EVERY_S

    yield log
