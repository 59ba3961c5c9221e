"""What a hunt has reached, and so what it should draw next. Nothing here runs a job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oprig.diagnosis.forms import contains, features, widened
from oprig.hunting.findings import ON_THE_CPU, Outcome
from oprig.job.draw import MOST_PARTS, Form

# A form is avoided once so many jobs have had it, and this share of them has failed.
LEAST_FAILED, FAILING_SHARE = 2, 0.5


@dataclass
class Coverage:
    """By the file of a pass."""

    branches: dict[str, int] = field(default_factory=dict)
    taken: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def new_in(self, rows: Mapping[str, Any]) -> dict[str, list[int]]:
        """`rows` are those of a job's `branches.json`."""
        fresh = {name: sorted({*row["taken"]} - self.taken[name]) for name, row in rows.items()}
        return {name: branches for name, branches in fresh.items() if branches}

    def add(self, outcome: Outcome) -> None:
        for name, branches in outcome.new_branches.items():
            self.taken[name].update(branches)

    @property
    def untaken(self) -> dict[str, int]:
        return {name: count - len(self.taken[name]) for name, count in self.branches.items()}


def steer(
    history: Iterable[tuple[Form, Outcome]], coverage: Coverage, failing: Iterable[Form]
) -> dict[str, Any]:
    """The fields of `draw`. `failing` has the forms of the faults that the hunt has met."""
    history = list(history)
    on_cpu = Counter(op for _, outcome in history for op in outcome.on_cpu)
    delegated = {
        part.ops[0]
        for form, outcome in history
        for part in form
        if outcome.kind not in ON_THE_CPU and part.ops[0] not in outcome.on_cpu
    }
    forms = {str(f): f for one in failing if len(one) <= MOST_PARTS for f in (one, widened(one))}
    avoid = [form for form in forms.values() if _mostly_fails(form, history)]
    return {
        "untaken": coverage.untaken,
        "tried": sorted({feature for form, _ in history for feature in features(form)}),
        "barren": {op: count for op, count in on_cpu.items() if op not in delegated},
        "avoid": [[part.to_json() for part in form] for form in avoid],
    }


def _mostly_fails(form: Form, history: list[tuple[Form, Outcome]]) -> bool:
    failed = [bool(outcome.symptom) for graph, outcome in history if contains(graph, form)]
    return sum(failed) >= max(LEAST_FAILED, FAILING_SHARE * len(failed))
