"""A sweep's figures, and the cause of each outcome that upstream does not expect."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from oprig_pytest.harness import NOT_LINKED
from tools.sweeps.upstream.journal import NPUS, UNEXPECTED, Journal, Outcome, Row, npu_of

LEAST_COMPARED = 0.98


class Cause(BaseModel):
    """It explains a row only if the test, the outcome and the message all fit."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tests: re.Pattern[str]
    outcome: Outcome
    message: re.Pattern[str]
    cause: str

    def explains(self, row: Row) -> bool:
        fits = self.tests.search(row.test) and self.message.search(row.message)
        return bool(fits) and self.outcome == row.outcome


def load_causes() -> list[Cause]:
    entries = tomllib.loads(Path(__file__).with_name("causes.toml").read_text())
    return [Cause(**entry) for entry in entries.get("cause", [])]


def _has_program(row: Row) -> bool:
    """Whether the test got to the point where upstream would launch an FVP."""
    return bool(row.launches) or NOT_LINKED in row.message


def _ends_as(*outcomes: Outcome) -> Callable[[Row], bool]:
    return lambda row: row.outcome in outcomes


LINES: dict[str, Callable[[Row], bool]] = {
    "Run": lambda row: True,
    "Passed, with numbers compared": lambda row: row.outcome == "passed" and row.compared,
    "Passed, comparing no number from the NPU": lambda r: r.outcome == "passed" and not r.compared,
    "Skipped by upstream": _ends_as("skipped"),
    "Failed, as upstream expects": _ends_as("xfailed"),
    "Passed against a lenient xfail": _ends_as("xpassed"),
    "Passed against a strict xfail": _ends_as("strict xpass"),
    "Failed": _ends_as("failed"),
    "Error": _ends_as("error"),
    "Launched a program": _has_program,
    "Launched one, and had its numbers compared": lambda row: _has_program(row) and row.compared,
}


@dataclass(frozen=True)
class Tally:
    planned: list[str]
    rows: list[Row]
    causes: Sequence[Cause]

    @classmethod
    def of(cls, journal: Journal, causes: Sequence[Cause]) -> Self:
        planned, rows = journal.planned(), journal.rows()
        return cls(planned, [rows[test] for test in planned if test in rows], causes)

    @property
    def complete(self) -> bool:
        return bool(self.planned) and len(self.rows) == len(self.planned)

    @property
    def share_compared(self) -> float:
        launched = [row.compared for row in self.rows if _has_program(row)]
        return sum(launched) / len(launched) if launched else 0.0

    @property
    def by_cause(self) -> dict[Cause | None, list[Row]]:
        groups = defaultdict(list)
        for row in self.rows:
            if row.outcome in UNEXPECTED:
                groups[next((c for c in self.causes if c.explains(row)), None)].append(row)
        return dict(groups)

    @property
    def faults(self) -> list[str]:
        untraced = self.by_cause.get(None, [])
        faults = [f"Not traced: {row.outcome}: {row.test}: {row.message}" for row in untraced]
        faults += [
            f"The shortcuts change the outcome or the program of {row.test}"
            for row in self.rows
            if row.same_without_shortcuts is False
        ]
        # The xfails run first, so the share of a part says little.
        if self.complete and self.share_compared < LEAST_COMPARED:
            faults.append(f"Under {LEAST_COMPARED:.0%} of the programs had their numbers compared")
        return faults


def markdown(tally: Tally) -> str:
    counts = [_counts("Collected", tally.planned)]
    counts += [
        _counts(title, [row.test for row in tally.rows if counts_in(row)])
        for title, counts_in in LINES.items()
    ]
    audited = [row for row in tally.rows if row.same_without_shortcuts is not None]
    executed = sorted({launch.executed for row in tally.rows for launch in row.launches})
    causes = [
        [str(len(rows)), cause.outcome, _files(rows), cause.cause]
        for cause, rows in tally.by_cause.items()
        if cause
    ]
    parts = [
        _table(["Tests", *NPUS, "Both"], counts),
        f"Compared: {tally.share_compared:.1%} of the tests that launched a program. "
        f"Executed: {', '.join(executed) or 'nothing'}. Run both with and without the shortcuts: "
        f"{len(audited)}, of which {sum(bool(row.launches) for row in audited)} sent a program.",
        _table(["Tests", "Outcome", "In", "Cause"], causes) if causes else "",
        "\n".join(f"- {fault}" for fault in tally.faults),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _counts(title: str, tests: Sequence[str]) -> list[str]:
    npus = list(map(npu_of, tests))
    return [title, *(f"{npus.count(npu):,}" for npu in NPUS), f"{len(tests):,}"]


def _files(rows: Iterable[Row]) -> str:
    return ", ".join(sorted({f"`{row.test.partition('::')[0]}`" for row in rows}))


def _table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])
