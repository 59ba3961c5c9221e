"""A hunt's folder: a job for each cause, and a report on them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from oprig.diagnosis.writing import job_text, listing
from oprig.hunting.brief import Brief
from oprig.hunting.findings import KINDS, Finding
from oprig.hunting.hunt import Catch
from oprig.job.schema import Job
from oprig.reports.markdown import code_span

SIDES = {
    "lowering": "The TOSA graph is already wrong, so the fault is in ExecuTorch's lowering.",
    "after_lowering": "The TOSA graph is right, so the fault is in Vela or in what executed it.",
}
MOST_LISTED = 10


def name_of(place: int, finding: Finding) -> str:
    return "-".join([f"{place:02}", finding.symptom.cause, *(op.strip("_") for op in finding.ops)])


def write_folder(folder: Path, brief: Brief, catch: Catch, versions: Mapping[str, object]) -> Path:
    """Give the report's path."""
    names = [name_of(place, finding) for place, (finding, _) in enumerate(catch.groups, 1)]
    # A longer hunt in the same folder numbers its groups afresh.
    for cause in KINDS:
        for stale in folder.glob(f"[0-9][0-9]*-{cause}-*.json"):
            stale.unlink()
    for name, (finding, _) in zip(names, catch.groups, strict=True):
        (folder / f"{name}.json").write_text(job_text(finding.job | {"name": name}), "utf-8")
    tools = ", ".join(f"{tool} {version}" for tool, version in versions.items())
    parts = [
        f"# Hunt {brief.seed} on {brief.target}",
        f"{len(catch.outcomes)} jobs gave {len(names)} groups of findings. Tools: {tools}.",
        _table(("Outcome", "Jobs"), Counter(o.kind for o in catch.outcomes.values()).most_common()),
    ]
    if names:
        rows = [
            (f"[{name}]({name}.json)", KINDS[finding.symptom.cause], len(numbers))
            for name, (finding, numbers) in zip(names, catch.groups, strict=True)
        ]
        parts += [
            _table(("Finding", "Kind", "Jobs"), rows),
            "Each file is a job for `oprig run`, `oprig explain` and `oprig repro`. Groups are "
            "formed by symptom, so two of them can still have one cause.",
        ]
    for name, (finding, numbers) in zip(names, catch.groups, strict=True):
        parts += _section(name, finding, numbers)
    parts += _left_aside(catch)
    (report := folder / "report.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    return report


def _section(name: str, finding: Finding, numbers: list[int]) -> list[str]:
    job = Job.parse(finding.job)
    ran = "" if finding.executed == "nothing" else f"Executed: `{finding.executed}`. "
    more = f" and {len(numbers) - MOST_LISTED} more" if numbers[MOST_LISTED:] else ""
    return [
        f"## {name}",
        f"```text\n{listing(job)}\n```",
        code_span(finding.message),
        f"Scheme: {job.scheme}. {ran}{SIDES.get(finding.symptom.blame or '', '')}".strip(),
        f"Shown by jobs {', '.join(map(str, numbers[:MOST_LISTED]))}{more}.",
    ]


def _left_aside(catch: Catch) -> list[str]:
    grouped = {number for _, numbers in catch.groups for number in numbers}
    rows = [
        (number, "did not come again" if o.symptom else o.kind, code_span(o.message))
        for number, o in catch.outcomes.items()
        if o.message and number not in grouped
    ]
    return (
        ["## Neither right nor findings", _table(("Job", "Outcome", "Why"), rows)] if rows else []
    )


def _table(header: tuple[str, ...], rows: Sequence[tuple[object, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
