"""Reads the reports that Vela leaves in its output folder."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

# These flags only add the table of layers, and the place of each in the command stream.
WITH_LAYERS = ("--verbose-performance", "--enable-debug-db")
FILES = {"summary": "*_summary_*.csv", "layers": "*_per-layer.csv"}


# Vela's debug database escapes nothing in a name, so it is neither XML nor CSV.
TABLE = re.compile(r'^<table name="(\w+)">\n<!\[CDATA\[\n(.*?)^\]\]>\n</table>$', re.M | re.S)
SOURCE_ROW = re.compile(r'^(\d+),"(\w+)",', re.M)
OP_ROW = re.compile(r'^(\d+),"?(-?\d+)"?,[^,]*,"\w+","?(.*?)"?(?:,\d+){4,8}$', re.M | re.S)
QUEUE_ROW = re.compile(r"^(\d+),(\d+),[^,]*,(\d+)$", re.M)
OPERATOR_ROW = re.compile(r"^(\d+),.*,(\d+)$", re.M)
GROUP_ROW = re.compile(r"^(\d+),(\d+)$", re.M)
ERROR = re.compile(r"^Error: (.+)", re.M)
MOST_ERRORS, MOST_PRINTED = 3, 2**26


class VelaOp(NamedTuple):
    kind: str
    """It comes from an op of this kind in the model."""
    result: str


def read_reports(folder: Path) -> dict[str, str]:
    return {name: path.read_text() for name, glob in FILES.items() for path in folder.glob(glob)}


def estimates(reports: dict[str, str]) -> dict[str, int]:
    (row,) = csv.DictReader(io.StringIO(reports["summary"], newline=""))
    return {
        "cycles": round(float(row["cycles_total"])),
        "sram": round(1024 * float(row["sram_memory_used"])),
    }


def layer_starts(
    folder: Path, rename: Callable[[list[VelaOp]], Iterable[str]]
) -> dict[int, dict[int, str]]:
    """Says for each command stream at which bytes the work on each op begins or goes on.

    `rename` gives the name that each of Vela's ops is to go by.
    """
    tables = _debug_tables(folder)
    kinds = dict(SOURCE_ROW.findall(tables.get("source", "")))
    ops = {
        number: VelaOp(kinds.get(source, ""), name)
        for number, source, name in OP_ROW.findall(tables.get("perf", ""))
    }
    names = dict(zip(ops, rename(list(ops.values())), strict=True))
    starts: dict[str, dict[int, str]] = {}
    latest = None
    for offset, stream, number in QUEUE_ROW.findall(tables.get("queue", "")):
        if (stream, name := names.get(number, "")) != latest:
            starts.setdefault(stream, {})[int(offset)] = name
            latest = stream, name
    return dict(enumerate(starts[stream] for stream in sorted(starts, key=int)))


def read_streams(folder: Path) -> list[list[list[int]]]:
    """Returns `DelegateSource.streams`."""
    tables = _debug_tables(folder)
    indices = dict(OPERATOR_ROW.findall(tables.get("source", "")))
    operators = {
        number: [int(indices[source])] if source in indices else []
        for number, source, _ in OP_ROW.findall(tables.get("perf", ""))
    }
    for fused, number in GROUP_ROW.findall(tables.get("group", "")):
        operators[number] = [*operators.get(number, ()), *operators.get(fused, ())]
    streams: dict[str, list[list[int]]] = {}
    for offset, stream, number in QUEUE_ROW.findall(tables.get("queue", "")):
        runs, own = streams.setdefault(stream, []), operators.get(number, [])
        if runs and runs[-1][1:] == own:
            runs.pop()
        runs.append([int(offset), *own])
    return [streams[stream] for stream in sorted(streams, key=int)]


def errors_in(printed: str) -> list[str]:
    return list(dict.fromkeys(ERROR.findall(printed)))[:MOST_ERRORS]


def _debug_tables(folder: Path) -> dict[str, str]:
    text = "".join(path.read_text("utf-8") for path in folder.glob("*_debug.xml"))
    return dict(TABLE.findall(text))
