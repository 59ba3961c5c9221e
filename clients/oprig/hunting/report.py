"""Writes a hunt's folder: a job and a bug report for each cause, and a report on them all."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from oprig.diagnosis.reproduction import REPORT_FILE
from oprig.diagnosis.writing import job_text, listing
from oprig.hunting.findings import KINDS, Group, HuntFinding
from oprig.hunting.hunt import HuntResult
from oprig.hunting.settings import HuntSettings
from oprig.hunting.steering import Coverage
from oprig.hunting.triage import WriteUp
from oprig.job.schema import Job
from oprig.reports.markdown import code_span

REPORTS = "reports"
SIDES = {
    "lowering": "The TOSA graph is already wrong, so the fault is in ExecuTorch's lowering.",
    "after_lowering": "The TOSA graph is right, so the fault is in Vela or in what executed it.",
}
MOST_LISTED = 10


def name_of(place: int, finding: HuntFinding) -> str:
    return "-".join([f"{place:02}", finding.symptom.cause, *(op.strip("_") for op in finding.ops)])


def write_folder(folder: Path, settings: HuntSettings, hunted: HuntResult) -> Path:
    """Returns the report's path."""
    named = {name_of(n, pair[0].core): pair for n, pair in enumerate(hunted.groups, 1)}
    # A longer hunt in the same folder numbers its groups afresh.
    for cause in KINDS:
        for stale in folder.glob(f"[0-9][0-9]*-{cause}-*.json"):
            stale.unlink()
        for stale in folder.glob(f"{REPORTS}/[0-9][0-9]*-{cause}-*/"):
            shutil.rmtree(stale)
    for name, (group, write_up) in named.items():
        (folder / f"{name}.json").write_text(job_text(group.core.job | {"name": name}), "utf-8")
        (folder / REPORTS / name).mkdir(parents=True)
        for file, content in write_up.files.items():
            (folder / REPORTS / name / file).write_bytes(content)
    parts = [f"# Hunt {settings.seed} on {settings.target}", *_summary(settings, hunted)]
    if named:
        rows = [
            (
                f"[{name}]({name}.json)",
                KINDS[g.core.symptom.cause],
                len(g.numbers),
                g.core.known_as or "",
            )
            for name, (g, _) in named.items()
        ]
        parts += [
            _table(("Finding", "Kind", "Jobs", "Known as"), rows),
            "Each file is a job for `oprig run` and `oprig shrink`. Groups are formed by symptom "
            "and pattern, so two of them can still have one cause.",
        ]
    parts += _differences(settings, hunted) if settings.toolchains[1:] else []
    parts += _coverage(hunted.coverage)
    for name, (group, write_up) in named.items():
        parts += _section(name, group, write_up)
    parts += _left_aside(hunted)
    (report := folder / "report.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    return report


def _summary(settings: HuntSettings, hunted: HuntResult) -> list[str]:
    tools = []
    for toolchain, versions in hunted.versions.items():
        title = f"Tools of {code_span(toolchain)}" if toolchain else "Tools"
        tools.append(f"{title}: {', '.join(map(' '.join, versions.items()))}.")
    counts = Counter(
        (outcome.kind, toolchain) for (_, toolchain), outcome in hunted.outcomes.items()
    )
    kinds = Counter(outcome.kind for outcome in hunted.outcomes.values()).most_common()
    rows = [
        (kind, *(counts[kind, toolchain] for toolchain in settings.toolchain_names))
        for kind, _ in kinds
    ]
    groups = len(hunted.groups)
    return [
        f"{hunted.jobs} jobs of {len(hunted.ops)} ops gave {groups} groups of findings.",
        *tools,
        _table(("Outcome", *(toolchain or "Jobs" for toolchain in settings.toolchain_names)), rows),
    ]


def differing(hunted: HuntResult) -> list[tuple[str, dict[str, str]]]:
    """Lists the findings that not every toolchain has, with the outcome on each."""
    return [
        (name_of(place, group.core), write_up.outcomes)
        for place, (group, write_up) in enumerate(hunted.groups, 1)
        if len(set(write_up.outcomes.values())) > 1
    ]


def _differences(settings: HuntSettings, hunted: HuntResult) -> list[str]:
    toolchain_names = settings.toolchain_names
    rows = [
        (name, *(outcomes[toolchain] for toolchain in toolchain_names))
        for name, outcomes in differing(hunted)
    ]
    by_kinds: dict[tuple[str, ...], list[int]] = {}
    for number in range(hunted.jobs):
        kinds = tuple(hunted.outcomes[number, toolchain].kind for toolchain in toolchain_names)
        if len(set(kinds)) > 1:
            by_kinds.setdefault(kinds, []).append(number)
    jobs = [(*kinds, len(numbers), _listed(numbers)) for kinds, numbers in by_kinds.items()]
    return [
        "## Where the toolchains differ",
        *([_table(("Finding", *toolchain_names), rows)] if rows else []),
        _table((*toolchain_names, "Jobs", "Which"), jobs)
        if jobs
        else "Each job ends alike on all of them.",
    ]


def describe_coverage(coverage: Coverage) -> str:
    total = sum(coverage.branches.values())
    taken = total - sum(coverage.untaken.values())
    return f"{taken:,} of the {total:,} branches in the Arm back end's passes ({taken / total:.0%})"


def _coverage(coverage: Coverage) -> list[str]:
    if not coverage.branches:
        return []
    worst = Counter(coverage.untaken).most_common(MOST_LISTED)
    rows = [(code_span(f"{name}.py"), left, coverage.branches[name]) for name, left in worst]
    return [
        "## Coverage",
        f"The jobs took {describe_coverage(coverage)}. These passes have the most left:",
        _table(("Pass", "Not taken", "Branches"), rows),
    ]


def _section(name: str, group: Group, write_up: WriteUp) -> list[str]:
    finding = group.core
    job = Job.parse(finding.job)
    ran = "" if finding.executed == "nothing" else f"Executed: `{finding.executed}`. "
    blame = SIDES.get(finding.symptom.blame or "", "")
    blame = write_up.explanation.summary if write_up.explanation else blame
    known = f" This is the known fault `{finding.known_as}`." if finding.known_as else ""
    return [
        f"## {name}",
        f"```text\n{listing(job)}\n```",
        code_span(finding.message),
        f"Scheme: {job.scheme}. {ran}{blame}".strip() + known,
        f"Shown by jobs {_listed(group.numbers)}. [Bug report]({REPORTS}/{name}/{REPORT_FILE}).",
    ]


def _listed(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - MOST_LISTED} more" if numbers[MOST_LISTED:] else ""
    return ", ".join(map(str, numbers[:MOST_LISTED])) + more


def _left_aside(hunted: HuntResult) -> list[str]:
    grouped = {number for group, _ in hunted.groups for number in group.numbers}
    rows = [
        (
            f"{n} {toolchain}".strip(),
            "did not come again" if o.symptom else o.kind,
            code_span(o.message),
        )
        for (n, toolchain), o in hunted.outcomes.items()
        if o.message and n not in grouped
    ]
    return (
        ["## Neither right nor findings", _table(("Job", "Outcome", "Why"), rows)] if rows else []
    )


def _table(header: tuple[str, ...], rows: Sequence[tuple[object, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
