"""The results as Markdown tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tools.conformance.cases import DRAFT, Case, Target
from tools.conformance.compare import Finding
from tools.conformance.corpus import MODEL_PREFIX, NOTHING_DELEGATED, NOTHING_LOWERED, Source
from tools.conformance.known import Cause, Standing

COLUMNS: dict[Standing, str] = {
    "exact": "Exact",
    "within_bounds": "Within bounds",
    "known_defect": "Vela defect",
    "no_valid_input": "No valid input",
    "unsupported": "Refused",
    "out_of_time": "Out of time",
    "differs": "Unexplained",
    "unexpectedly_exact": "Stale cause",
}
AGREEING: tuple[Standing, ...] = ("exact", "within_bounds")
# Upstream names each test function for its target.
TEST_FAMILIES = {
    "u55": "U55",
    "u65": "U65",
    "u85": "U85",
    "tosa_int": "TOSA INT",
    "tosa_fp": "TOSA FP",
}


@dataclass(frozen=True)
class Entry:
    case: Case
    finding: Finding
    standing: Standing
    cause: Cause | None
    # Whether the finding comes from the code as it is now.
    current: bool

    @property
    def failed(self) -> bool:
        # The simulator implements TOSA 1.0. It may refuse a later graph, but not get it wrong.
        if self.standing == "unsupported":
            return self.cause is None and self.case.target.name != DRAFT
        return self.standing in ("differs", "unexpectedly_exact")


def summary(entries: Sequence[Entry], gaps: Mapping[str, int]) -> str:
    in_full = [entry for entry in entries if not entry.case.sampled]
    sampled = [entry for entry in entries if entry.case.sampled]
    agreeing = [entry.finding for entry in entries if entry.standing in AGREEING]
    text = (
        f"## Targets checked in full\n\n{by_target(in_full, lambda target: target.label)}\n"
        f"## Sampled NPUs\n\n{by_target(sampled, lambda target: target.name)}\n"
        f"The {len(agreeing):,} cases that agree ran on "
        f"{sum(finding.valid_inputs for finding in agreeing):,} valid sets of inputs. "
        f"In {sum(not finding.varied for finding in agreeing):,} of them, "
        "the reference model gives one value throughout.\n"
    )
    if missing := [f"{count:,} {what}" for what, count in gaps.items() if count]:
        text += f"\nIncomplete: {'; '.join(missing)}.\n"
    return text


def page(
    tests: str, summary: str, entries: Sequence[Entry], operators: Mapping[str, frozenset[str]]
) -> str:
    sampled = [entry for entry in entries if entry.case.sampled]
    models = [entry for entry in entries if entry.case.tests[0].startswith(MODEL_PREFIX)]
    return (
        "# Conformance results\n\nWritten by `python -m tools.conformance`.\n\n"
        f"## Tests\n\n{tests}\n{summary}\n"
        f"## Sampled configurations\n\n{by_target(sampled, lambda target: target.label)}\n"
        f"## Whole models\n\n{_models(models)}\n"
        "## Operators\n\nOf the compiled graphs that hold an operator, how many agree.\n\n"
        f"{by_operator(entries, operators)}"
    )


def _models(entries: Iterable[Entry]) -> str:
    def model(entry: Entry) -> str:
        return entry.case.tests[0].removeprefix(MODEL_PREFIX).rpartition("/")[0]

    rows = [[model(entry), entry.case.target.label, entry.standing] for entry in entries]
    return table(["Model", "Target", "Standing"], sorted(rows))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
        return "| " + " | ".join(text.replace("|", "\\|") for text in texts) + " |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def by_test_family(planned: Iterable[str], sources: Iterable[Source]) -> str:
    outcomes = {source.name: _collected_as(source) for source in sources}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name in {*planned, *outcomes}:
        counts[_family(name)][outcomes.get(name, "Not run")] += 1
    kinds = ["With a graph", "Nothing delegated", "Lowers nothing", "Skipped", "Fails", "Not run"]
    return table(
        ["Tests", "All", *kinds],
        (
            [family, count.total(), *(count[kind] for kind in kinds)]
            for family, count in sorted(counts.items())
        ),
    )


def _collected_as(source: Source) -> str:
    if source.why_none is None:
        return "With a graph"
    if source.why_none.startswith("Skipped"):
        return "Skipped"
    kinds = {NOTHING_DELEGATED: "Nothing delegated", NOTHING_LOWERED: "Lowers nothing"}
    return kinds.get(source.why_none, "Fails")


def _family(name: str) -> str:
    if name.startswith(MODEL_PREFIX):
        return "Whole models"
    function = name.partition("::")[2].partition("[")[0].lower()
    return next((family for mark, family in TEST_FAMILIES.items() if mark in function), "Other")


def by_target(entries: Iterable[Entry], label: Callable[[Target], str]) -> str:
    counts: dict[str, Counter[Standing]] = defaultdict(Counter)
    for entry in entries:
        counts[label(entry.case.target)][entry.standing] += 1
    rows = []
    for target in sorted(counts, key=_naturally):
        count = counts[target]
        compiled = count.total() - count["not_compiled"]
        agreeing = sum(count[standing] for standing in AGREEING)
        # Rounded down, so that 100% means every graph.
        share = f"{agreeing * 1000 // compiled / 10}%" if compiled else ""
        rows.append([target, count.total(), compiled, *(count[each] for each in COLUMNS), share])
    return table(["Target", "Graphs", "Compiled", *COLUMNS.values(), "Agree"], rows)


def by_operator(entries: Iterable[Entry], operators: Mapping[str, frozenset[str]]) -> str:
    compiled: Counter[tuple[str, str]] = Counter()
    agreeing: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        family = re.sub(r"-\d+$", "", entry.case.target.name)
        if entry.standing != "not_compiled":
            for operator in operators[entry.case.graph]:
                compiled[operator, family] += 1
                agreeing[operator, family] += entry.standing in AGREEING

    def cell(key: tuple[str, str]) -> str:
        return f"{agreeing[key]} / {compiled[key]}" if key in compiled else ""

    families = sorted({family for _, family in compiled})
    return table(
        ["Operator", *families],
        (
            [operator, *(cell((operator, family)) for family in families)]
            for operator in sorted({operator for operator, _ in compiled})
        ),
    )


def not_agreeing(entries: Iterable[Entry]) -> str:
    rows = [
        [
            entry.cause.name if entry.cause else "",
            entry.standing,
            entry.case.target.label,
            entry.case.graph,
            f"`{entry.case.tests[0]}`",
            next(iter(entry.finding.problems), ""),
        ]
        for entry in entries
        if entry.standing not in AGREEING
    ]
    return table(
        ["Known cause", "Standing", "Target", "Graph", "Test", "First problem"], sorted(rows)
    )


def _naturally(label: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(4), label)
