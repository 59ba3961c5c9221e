"""Prints a finished run for a person to read."""

from collections.abc import Iterator

from oprig.cli.text import Cell, Terminal
from oprig.protocol.records import JobRecord, RunRecord
from oprig.reports.checks import is_model, model_checks
from oprig.reports.costs import ESTIMATES, describe_host_ops, has_estimates, why_slow
from oprig.reports.explanation import (
    UNCHECKED,
    describe_outcome,
    details,
    explain,
    is_troubled,
    note_lines,
    shared_notes,
    tally,
)
from oprig.reports.links import job_link
from oprig.reports.numbers import describe_compared, describe_error, worst_output
from oprig.reports.tables import FIGURES, Columns, board_of, filled
from oprig.reports.upgrade import (
    describe_counts,
    describe_versions,
    differences,
    names_toolchains,
    on_toolchain,
)
from oprig.rules.comparison import ACCURACY, Comparison
from oprig.rules.upgrade import upgrades

STYLES = {
    "pass": "green",
    UNCHECKED: "yellow",
    "xfail": "yellow",
    "xpass": "magenta",
    "fail": "bold red",
}
CHECK_STYLES = {True: "green", False: "bold red", None: "yellow"}
CASE = ("Job", "Target", "Scheme")
FINDINGS = ("Verdict", "Executed", "Max error", "Compared")
CHANGE_STYLES = {"newly wrong": "bold red", "no verdict": "red", "fixed": "green"}
MOST_NOTES = 20


def print_report(run: RunRecord, terminal: Terminal, server: str | None = None) -> None:
    """Models come before the table. With a `server`, each failure links to its page there."""
    for job in run.jobs:
        if is_model(job) and (lines := _job_lines(job, server)):
            _print_job(job, lines, terminal)
            terminal.line()
    _print_table(run, terminal)
    for job in run.jobs:
        if not is_model(job) and (lines := _job_lines(job, server)):
            terminal.line()
            _print_job(job, lines, terminal)
    if notes := shared_notes(run.jobs):
        terminal.line()
    for note, names in notes[:MOST_NOTES]:
        terminal.line(f"note on {names}: {note}")
    if more := len(notes[MOST_NOTES:]):
        terminal.line(f"and {more:,} more notes, which --json and --junit give")
    terminal.line()
    terminal.line((tally(run), "bold"))


def _print_table(run: RunRecord, terminal: Terminal) -> None:
    where: Columns = filled({"Board": board_of}, run.jobs)
    if names_toolchains(run.jobs):
        where["Toolchain"] = lambda job: job.toolchain
    figures = filled(FIGURES | {"On the CPU": describe_host_ops}, run.jobs)
    rows = (
        [
            *job.case,
            *(describe(job) for describe in where.values()),
            *_findings(job),
            *(describe(job) for describe in figures.values()),
        ]
        for job in run.jobs
    )
    terminal.table([*CASE, *where, *FINDINGS, *figures], rows)
    if has_estimates(run.jobs):
        terminal.line((ESTIMATES, "dim"))


def _job_lines(job: JobRecord, server: str | None) -> list[list[Cell]]:
    if (result := job.result) is None:
        return []
    checks: list[list[Cell]] = [
        [(line.heading, CHECK_STYLES[line.passed]), line.details] for line in model_checks(job)
    ]
    lines = []
    if is_troubled(job):
        lines = explain(result, job.job)
    elif checks:
        lines = note_lines(result)
    if checks or result.checks.speed is False:
        lines += why_slow(job)
    # A failure that was expected needs no table of its layers.
    if job.verdict != "xfail" or job.job.get("layers"):
        lines += details(job)
    if server and is_troubled(job):
        lines.append(job_link(server, job.id))
    return checks + [[line] for line in lines]


def _print_job(job: JobRecord, lines: list[list[Cell]], terminal: Terminal) -> None:
    board = f", {name}" if (name := board_of(job)) else ""
    case = f"  {job.name}  {job.target} {job.scheme}{on_toolchain(job)}{board}"
    terminal.line(_verdict(job), case)
    for cells in lines:
        terminal.line("  ", *cells)


def print_comparison(comparison: Comparison, terminal: Terminal) -> None:
    terminal.line()
    for cells in comparison_lines(comparison):
        terminal.line(*cells)


def print_upgrades(run: RunRecord, terminal: Terminal) -> None:
    for upgrade in upgrades(run.jobs):
        terminal.line()
        versions = describe_versions(upgrade)
        heading = f"from {upgrade.base} to {upgrade.toolchain}"
        terminal.line((heading, "bold"), f" ({versions})" if versions else "")
        for title, listed in differences(upgrade):
            for one, words in listed:
                case = f"  {one.name}  {one.target} {one.scheme}: {words}"
                terminal.line((f"  {title}", CHANGE_STYLES.get(title, "yellow")), case)
        terminal.line((describe_counts(upgrade), "bold"))


def comparison_lines(comparison: Comparison) -> Iterator[tuple[tuple[str, str], str]]:
    """Yields each line as its first words with their style, and the rest."""
    counts = f" ({comparison.added} cases added, {comparison.removed} removed)"
    yield (f"against {comparison.base_id}: {comparison.headline}", "bold"), counts
    for title, changes in (
        (("  new failure", "bold red"), comparison.new_failures),
        (("  new error", "red"), comparison.new_errors),
        (("  still no verdict", "red"), comparison.repeated_errors),
        (("  no longer checked", "yellow"), comparison.no_longer_checked),
        (("  fixed", "green"), comparison.mended),
    ):
        for c in changes:
            yield title, f"  {c.name}  {c.target} {c.scheme}: {c.before or 'absent'} -> {c.now}"
    for g in comparison.growth:
        step = f"{g.subject} {g.before:.7g} -> {g.after:.7g}"
        title = "  drop" if g.figure == ACCURACY else "  growth", "yellow"
        yield title, f"  {g.name}  {g.target} {g.scheme}: {step}"


def _verdict(record: JobRecord) -> Cell:
    outcome = describe_outcome(record)
    return outcome, STYLES.get(outcome.partition("/")[0], "red") if record.result else "dim"


def _findings(record: JobRecord) -> list[Cell]:
    result = record.result
    worst = worst_output(result)
    return [
        _verdict(record),
        result.executed if result else "",
        describe_error(worst) if worst else "",
        describe_compared(record),
    ]
