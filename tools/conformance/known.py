"""Vela's defects and the simulators' deliberate refusals. Each is expected strictly."""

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


class Cause(BaseModel, frozen=True, extra="forbid"):
    name: str
    outcome: Literal["differs", "unsupported"] = "differs"
    # A regular expression, so that another kind of problem in the same graph still shows.
    symptom: str
    # Patterns for a target's label.
    targets: tuple[str, ...]
    tests: frozenset[str]

    def covers(self, case: Case) -> bool:
        return not self.tests.isdisjoint(case.tests) and any(
            fnmatchcase(case.target.label, pattern) for pattern in self.targets
        )

    def explains(self, finding: Finding) -> bool:
        return finding.outcome == self.outcome and all(
            re.search(self.symptom, problem) for problem in finding.problems
        )


def load() -> list[Cause]:
    with Path(__file__).with_name("known.toml").open("rb") as file:
        return [Cause(name=name, **fields) for name, fields in tomllib.load(file).items()]


def standing(
    case: Case, finding: Finding, causes: Sequence[Cause]
) -> tuple[Standing, Cause | None]:
    expected = [cause for cause in causes if cause.covers(case)]
    if expected and finding.outcome in ("exact", "within_bounds"):
        return "unexpectedly_exact", expected[0]
    for cause in expected:
        if cause.explains(finding):
            return "known_defect" if cause.outcome == "differs" else cause.outcome, cause
    return finding.outcome, None
