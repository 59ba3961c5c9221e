"""A finished run, for a person to read."""

from collections.abc import Iterator

from oprig.cli.text import Cell, Terminal
from oprig.protocol.records import JobRecord, RunRecord
from oprig.reports.costs import ESTIMATES, describe_cycles, describe_host_ops, has_estimates
from oprig.reports.explanation import describe_error, explain, tally, worst_output
from oprig.reports.links import job_link
from oprig.reports.numbers import describe_compared, details
from oprig.reports.upgrade import (
    describe_counts,
    describe_versions,
    differences,
    names_toolchains,
    on_toolchain,
)
from oprig.rules.comparison import ACCURACY, Comparison
from oprig.rules.upgrade import upgrades

STYLES = {"pass": "green", "xfail": "yellow", "xpass": "magenta", "fail": "bold red"}
CASE = ("Job", "Target", "Scheme")
FINDINGS = ("Verdict", "Executed", "Max error", "Compared")
CHANGE_STYLES = {"newly wrong": "bold red", "no verdict": "red", "mended": "green"}
# These columns are left out of a table that has nothing for them.
COSTS = {"Cycles": describe_cycles, "On the CPU": describe_host_ops}


def print_report(run: RunRecord, terminal: Terminal, server: str | None = None) -> None:
    """With a `server`, each failure links to its page there."""
    costs = {title: say for title, say in COSTS.items() if any(map(say, run.jobs))}
    named = names_toolchains(run.jobs)
    rows = (
        [
            *job.case,
            *[job.toolchain] * named,
            *_findings(job),
            *(say(job) for say in costs.values()),
        ]
        for job in run.jobs
    )
    terminal.table([*CASE, *["Toolchain"] * named, *FINDINGS, *costs], rows)
    if has_estimates(run.jobs):
        terminal.line((ESTIMATES, "dim"))
    for record in run.jobs:
        result = record.result
        troubled = result is not None and (record.failed or result.verdict == "error")
        lines = explain(result) if result and troubled else []
        # A failure that was expected needs no table of its layers.
        lines += details(record) if record.verdict != "xfail" or record.job.get("layers") else []
        # These say what was done to a program's inputs, and what stood in for its kernels.
        said = result.notes if result and record.job.get("program") and not troubled else []
        lines += [f"note: {note}" for note in said]
        if lines:
            terminal.line()
            case = f"  {record.name}  {record.target} {record.scheme}{on_toolchain(record)}"
            terminal.line(_verdict(record), case)
        for line in lines:
            terminal.line(f"  {line}")
        if server and troubled:
            terminal.line(f"  {job_link(server, record.id)}")
    terminal.line()
    terminal.line((tally(run), "bold"))


def print_comparison(comparison: Comparison, terminal: Terminal) -> None:
    terminal.line()
    for cells in comparison_lines(comparison):
        terminal.line(*cells)


def print_upgrades(run: RunRecord, terminal: Terminal) -> None:
    for upgrade in upgrades(run.jobs):
        terminal.line()
        versions = describe_versions(upgrade)
        heading = f"from {upgrade.base} to {upgrade.toolchain}"
        terminal.line((heading, "bold"), f" ({versions})" * bool(versions))
        for title, listed in differences(upgrade):
            for one, words in listed:
                case = f"  {one.name}  {one.target} {one.scheme}: {words}"
                terminal.line((f"  {title}", CHANGE_STYLES.get(title, "yellow")), case)
        terminal.line((describe_counts(upgrade), "bold"))


def comparison_lines(comparison: Comparison) -> Iterator[tuple[tuple[str, str], str]]:
    """Each line as its first words with their style, and the rest."""
    counts = f" ({comparison.added} cases added, {comparison.removed} removed)"
    yield (f"against {comparison.base_id}: {comparison.headline}", "bold"), counts
    for title, changes in (
        (("  new failure", "bold red"), comparison.new_failures),
        (("  new error", "red"), comparison.new_errors),
        (("  still no verdict", "red"), comparison.repeated_errors),
        (("  no longer checked", "yellow"), comparison.no_longer_checked),
        (("  mended", "green"), comparison.mended),
    ):
        for c in changes:
            yield title, f"  {c.name}  {c.target} {c.scheme}: {c.before or 'absent'} -> {c.now}"
    for g in comparison.growth:
        step = f"{g.subject} {g.before:.7g} -> {g.after:.7g}"
        title = "  drop" if g.figure == ACCURACY else "  growth", "yellow"
        yield title, f"  {g.name}  {g.target} {g.scheme}: {step}"


def _verdict(record: JobRecord) -> Cell:
    return record.outcome, STYLES.get(record.result.verdict, "red") if record.result else "dim"


def _findings(record: JobRecord) -> list[Cell]:
    result = record.result
    worst = worst_output(result)
    return [
        _verdict(record),
        result.executed if result else "",
        describe_error(worst) if worst else "",
        describe_compared(record),
    ]
