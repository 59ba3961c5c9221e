"""A finished run, for a person to read."""

from oprig.ci.comparison import Comparison
from oprig.cli.text import Cell, Terminal
from oprig.explanation import describe_error, explain, outcome, tally, worst_output
from oprig.links import job_link
from oprig.records import JobRecord, RunRecord

STYLES = {"pass": "green", "xfail": "yellow", "xpass": "magenta", "fail": "bold red"}
HEADER = ("Job", "Target", "Scheme", "Verdict", "Executed", "Max error")


def print_report(run: RunRecord, terminal: Terminal, server: str | None = None) -> None:
    """With a `server`, each failure links to its page there."""
    terminal.table(HEADER, map(_row, run.jobs))
    for record in run.jobs:
        if record.result and (record.failed or record.result.verdict == "error"):
            terminal.line()
            terminal.line(_verdict(record), f"  {record.name}  {record.target} {record.scheme}")
            for line in explain(record.result):
                terminal.line(f"  {line}")
            if server:
                terminal.line(f"  {job_link(server, record.id)}")
    terminal.line()
    terminal.line((tally(run), "bold"))


def print_comparison(comparison: Comparison, terminal: Terminal) -> None:
    verdict = "regressions" if comparison.regressed else "no regressions"
    terminal.line()
    terminal.line(
        (f"against {comparison.base_id}: {verdict}", "bold"),
        f" ({comparison.added} cases added, {comparison.removed} removed)",
    )
    for title, changes in (
        (("new failure", "bold red"), comparison.new_failures),
        (("new error", "red"), comparison.new_errors),
        (("mended", "green"), comparison.mended),
    ):
        for c in changes:
            step = f"{c.before or 'absent'} -> {c.after}" + " (flaky)" * c.flaky
            terminal.line("  ", title, f"  {c.name}  {c.target} {c.scheme}: {step}")
    for g in comparison.growth:
        step = f"{g.figure} {g.before:.7g} -> {g.after:.7g}"
        terminal.line("  ", ("growth", "yellow"), f"  {g.name}  {g.target} {g.scheme}: {step}")


def _verdict(record: JobRecord) -> Cell:
    return outcome(record), STYLES.get(record.result.verdict, "red") if record.result else "dim"


def _row(record: JobRecord) -> list[Cell]:
    result = record.result
    worst = worst_output(result)
    return [
        record.name,
        record.target,
        record.scheme,
        _verdict(record),
        result.executed if result else "",
        describe_error(worst) if worst else "",
    ]
