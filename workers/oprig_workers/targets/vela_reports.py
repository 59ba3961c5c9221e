"""Reads the reports that Vela leaves in its output folder."""

import csv
import io
from pathlib import Path

# The flag only adds the table of layers.
WITH_LAYERS = "--verbose-performance"
FILES = {"summary": "*_summary_*.csv", "layers": "*_per-layer.csv"}


def read_reports(folder: Path) -> dict[str, str]:
    return {name: path.read_text() for name, glob in FILES.items() for path in folder.glob(glob)}


def rows(reports: dict[str, str], name: str) -> list[dict[str, str]]:
    """A layer's last column is its name, and Vela quotes no comma or line break in that."""
    header, *lines = [*csv.reader(io.StringIO(reports.get(name, ""), newline=""))] or [[]]
    found: list[dict[str, str]] = []
    for cells in lines:
        if len(cells) >= len(header):
            whole = [*cells[: len(header) - 1], ",".join(cells[len(header) - 1 :])]
            found.append(dict(zip(header, whole, strict=True)))
        elif found:
            found[-1][header[-1]] += "\n" + ",".join(cells)
    return found


def estimates(reports: dict[str, str]) -> dict[str, int]:
    (row,) = rows(reports, "summary")
    return {
        "cycles": round(float(row["cycles_total"])),
        "npu_cycles": round(float(row["cycles_npu"])),
        "sram": round(1024 * float(row["sram_memory_used"])),
    }
