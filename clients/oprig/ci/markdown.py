"""A run as a Markdown summary, for a pull request or a build's page."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from oprig.ci.comparison import Change, Comparison
from oprig.explanation import outcome, tally
from oprig.records import JobRecord, RunRecord
from oprig.spelling import printable

# GitHub refuses a comment of more than 65,536 characters.
MOST_ROWS = 20
LONGEST_CELL = 200
CASE = ("Job", "Target", "Scheme")


def markdown_summary(run: RunRecord, comparison: Comparison | None = None) -> str:
    executed = Counter(job.result.executed for job in run.jobs if job.result)
    ran = ", ".join(f"{count} on `{what}`" for what, count in executed.most_common())
    parts = [
        f"## oprig: {code_span(run.name or run.id)}",
        f"**{tally(run)}**. Executed: {ran or 0}.",
    ]
    if comparison:
        parts += _changes(comparison)
    troubled = (j for j in run.jobs if j.failed or not j.result or j.result.verdict == "error")
    parts += _table(
        "Failures and errors",
        (*CASE, "Verdict", "Why"),
        ((j.name, j.target, j.scheme, outcome(j), _why(j)) for j in troubled),
    )
    return "\n\n".join(parts) + "\n"


def _why(job: JobRecord) -> str | None:
    return job.result.message if job.result else job.waiting


def _changes(comparison: Comparison) -> list[str]:
    verdict = "regressions" if comparison.regressed else "no regressions"
    counts = f"{comparison.added} cases added, {comparison.removed} removed"
    parts = [f"Against {code_span(comparison.base_id)}: **{verdict}**; {counts}."]
    for title, changes in (
        ("New failures", comparison.new_failures),
        ("New errors", comparison.new_errors),
        ("Mended", comparison.mended),
    ):
        parts += _table(title, (*CASE, "Before", "After"), map(_change_row, changes))
    rows = (
        (g.name, g.target, g.scheme, g.figure, f"{g.before:.7g}", f"{g.after:.7g}")
        for g in comparison.growth
    )
    return parts + _table("Growth", (*CASE, "Figure", "Before", "After"), rows)


def _change_row(change: Change) -> Sequence[str | None]:
    after = change.after + " (flaky)" * change.flaky
    return change.name, change.target, change.scheme, change.before, after


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> list[str]:
    if not (listed := list(rows)):
        return []
    cells = [header, ["---"] * len(header), *([*map(code_span, row)] for row in listed[:MOST_ROWS])]
    table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    more = [f"And {len(listed) - MOST_ROWS} more."] if listed[MOST_ROWS:] else []
    return [f"### {title} ({len(listed)})", table, *more]


def code_span(text: str | None) -> str:
    """A code span: only there does a forge leave links, mentions and markup alone."""
    if not text:
        return ""
    shown = printable(text)
    shown = shown if len(shown) <= LONGEST_CELL else shown[:LONGEST_CELL] + "..."
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    # A table takes one backslash off each bar before it reads the span.
    return f"{fence} {shown} {fence}".replace("|", "\\|")
