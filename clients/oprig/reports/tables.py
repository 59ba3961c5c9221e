"""Defines the figures that the terminal's table and the Markdown summary give for each job."""

from collections.abc import Callable, Sequence
from functools import partial

from oprig.job.boards import MemoryKind
from oprig.job.metrics import write_figure
from oprig.protocol.records import JobRecord
from oprig.reports.costs import describe_cycles, describe_latency
from oprig.reports.numbers import metric_prefix

Columns = dict[str, Callable[[JobRecord], str]]


def board_of(job: JobRecord) -> str:
    board = job.job.get("board")
    if isinstance(board, dict):
        return str(board.get("name", "its own board"))
    return str(board or "")


def _accuracy(job: JobRecord) -> str:
    if not (job.result and (samples := job.result.samples)):
        return ""
    if (accuracy := samples.accuracy) and accuracy.device is not None:
        write = partial(write_figure, samples.metric)
        before = "" if accuracy.float is None else f" (float {write(accuracy.float)})"
        return f"{metric_prefix(samples.metric)}{write(accuracy.device)}{before}"
    return "" if samples.agreement is None else f"{samples.agreement:.2%} agreement"


def _bytes(kind: MemoryKind, job: JobRecord) -> str:
    used = job.result.memory.used(kind) if job.result and job.result.memory else 0
    return f"{used:,}" if used else ""


def _left(kind: MemoryKind, job: JobRecord) -> str:
    left = job.result.memory.left.get(kind) if job.result and job.result.memory else None
    return "" if left is None else f"{left:,}"


FIGURES: Columns = {
    "Accuracy": _accuracy,
    "SRAM": partial(_bytes, "sram"),
    "SRAM left": partial(_left, "sram"),
    "Flash": partial(_bytes, "flash"),
    "Flash left": partial(_left, "flash"),
    "Latency": describe_latency,
    "Cycles": describe_cycles,
}


def filled(columns: Columns, jobs: Sequence[JobRecord]) -> Columns:
    """Keeps the columns that any of the jobs has something for."""
    return {title: describe for title, describe in columns.items() if any(map(describe, jobs))}
