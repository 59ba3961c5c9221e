"""Differences whose cause is known and is not ours. Each is expected strictly."""

import re
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tools.conformance.cases import Case
from tools.conformance.compare import Finding, Outcome

Standing = Literal[Outcome, "known_defect", "unexpectedly_exact"]

FAILURES: tuple[Standing, ...] = ("differs", "unsupported", "unexpectedly_exact")


class Defect(BaseModel, frozen=True, extra="forbid"):
    name: str
    cause: str
    # A regular expression, so that another kind of difference in the same graph still shows.
    symptom: str
    # Patterns for a target's label.
    targets: tuple[str, ...]
    tests: frozenset[str]

    def covers(self, case: Case) -> bool:
        return not self.tests.isdisjoint(case.tests) and any(
            fnmatchcase(case.target.label, pattern) for pattern in self.targets
        )


def load() -> list[Defect]:
    with Path(__file__).with_name("known_defects.toml").open("rb") as file:
        return [Defect(name=name, **fields) for name, fields in tomllib.load(file).items()]


def standing(
    case: Case, finding: Finding, defects: Sequence[Defect]
) -> tuple[Standing, Defect | None]:
    expected = [defect for defect in defects if defect.covers(case)]
    if expected and finding.outcome in ("exact", "within_bounds"):
        return "unexpectedly_exact", expected[0]
    for defect in expected:
        if finding.outcome == "differs" and re.search(defect.symptom, finding.detail):
            return "known_defect", defect
    return finding.outcome, None
