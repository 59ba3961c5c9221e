"""Decides from a hunt's coverage what it should draw next. Nothing here runs a job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oprig.diagnosis.patterns import contains, features, widened
from oprig.hunting.findings import ON_THE_CPU, HuntOutcome
from oprig.job.draw import MOST_PARTS, GraphPattern

# A pattern is avoided once so many jobs have had it, and this share of them has failed.
LEAST_FAILED, FAILING_SHARE = 2, 0.5


@dataclass
class Coverage:
    """Counts branches by the file of their pass."""

    branches: dict[str, int] = field(default_factory=dict)
    taken: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def new_in(self, rows: Mapping[str, Any]) -> dict[str, list[int]]:
        """`rows` are those of a job's `branches.json`."""
        fresh = {name: sorted({*row["taken"]} - self.taken[name]) for name, row in rows.items()}
        return {name: branches for name, branches in fresh.items() if branches}

    def add(self, outcome: HuntOutcome) -> None:
        for name, branches in outcome.new_branches.items():
            self.taken[name].update(branches)

    @property
    def untaken(self) -> dict[str, int]:
        return {name: count - len(self.taken[name]) for name, count in self.branches.items()}


def steer(
    history: Iterable[tuple[GraphPattern, HuntOutcome]],
    coverage: Coverage,
    failing: Iterable[GraphPattern],
) -> dict[str, Any]:
    """Returns the fields of `draw`. `failing` has the patterns of the faults met so far."""
    history = list(history)
    on_cpu = Counter(op for _, outcome in history for op in outcome.on_cpu)
    delegated = {
        part.ops[0]
        for pattern, outcome in history
        for part in pattern
        if outcome.kind not in ON_THE_CPU and part.ops[0] not in outcome.on_cpu
    }
    patterns = {str(f): f for one in failing if len(one) <= MOST_PARTS for f in (one, widened(one))}
    avoid = [pattern for pattern in patterns.values() if _mostly_fails(pattern, history)]
    return {
        "untaken": coverage.untaken,
        "tried": sorted({feature for pattern, _ in history for feature in features(pattern)}),
        "barren": {op: count for op, count in on_cpu.items() if op not in delegated},
        "avoid": [[part.to_json() for part in pattern] for pattern in avoid],
    }


def _mostly_fails(pattern: GraphPattern, history: list[tuple[GraphPattern, HuntOutcome]]) -> bool:
    failed = [bool(outcome.symptom) for graph, outcome in history if contains(graph, pattern)]
    return sum(failed) >= max(LEAST_FAILED, FAILING_SHARE * len(failed))
