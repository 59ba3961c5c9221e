"""What a sweep has found so far. It is only ever appended to, so a sweep can stop at any time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

Outcome = Literal["passed", "xfailed", "xpassed", "skipped", "failed", "strict xpass", "error"]
UNEXPECTED: tuple[Outcome, ...] = ("failed", "strict xpass", "error")
NPUS = ("U55", "U85")


def npu_of(test: str) -> str | None:
    """Upstream names each test function for its target."""
    function = test.partition("[")[0].rpartition("::")[2].upper()
    return next((npu for npu in NPUS if npu in function), None)


class Launch(BaseModel):
    """One program that a test sent to oprig."""

    job: str
    program: str
    """The SHA-256 of the `.pte`."""
    outcome: str
    executed: str


class Row(BaseModel):
    test: str
    outcome: Outcome
    message: str = ""
    launches: list[Launch] = []
    compared: bool = False
    """Upstream's comparison was given outputs that oprig had computed."""
    same_without_shortcuts: bool | None = None
    """Whether the outcome and the programs were the same both ways, if both were tried."""

    def agrees_with(self, other: "Row") -> bool:
        programs = [[launch.program for launch in row.launches] for row in (self, other)]
        return self.outcome == other.outcome and programs[0] == programs[1]


@dataclass(frozen=True)
class Journal:
    directory: Path

    def plan(self, tests: Iterable[str]) -> None:
        (self.directory / "planned.txt").write_text("".join(f"{test}\n" for test in tests))

    def planned(self) -> list[str]:
        return self._lines("planned.txt")

    def add(self, row: Row) -> None:
        with (self.directory / "rows.jsonl").open("a") as file:
            # The line break comes first, so that a row never joins one that a kill cut short.
            file.write(f"\n{row.model_dump_json()}")

    def rows(self) -> dict[str, Row]:
        """The latest row of each test."""
        rows = {}
        for line in self._lines("rows.jsonl"):
            try:
                row = Row.model_validate_json(line)
            except ValidationError:
                continue
            rows[row.test] = row
        return rows

    def _lines(self, name: str) -> list[str]:
        path = self.directory / name
        return list(filter(None, path.read_text().split("\n"))) if path.exists() else []
