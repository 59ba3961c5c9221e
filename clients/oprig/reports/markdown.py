"""Writes a run as a Markdown summary, for a pull request or a build's page."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from oprig.protocol.records import JobRecord, RunRecord
from oprig.reports.checks import is_model, model_checks
from oprig.reports.costs import ESTIMATES, describe_host_ops, has_estimates, why_slow
from oprig.reports.explanation import describe_outcome, is_troubled, notes_of, shared_notes, tally
from oprig.reports.numbers import LAYER_HEADER, describe_compared, describe_weak, layer_rows
from oprig.reports.tables import FIGURES, board_of, filled
from oprig.reports.upgrade import describe_counts, describe_versions, differences, on_toolchain
from oprig.rules.changes import has_verdict
from oprig.rules.comparison import Change, Comparison
from oprig.rules.upgrade import Upgrade, upgrades
from oprig.spelling import printable

# GitHub refuses a comment of more than 65,536 characters.
MOST_ROWS = 20
MOST_LAYER_TABLES = 2
MOST_MODELS = 8
MOST_NOTES = 5
LONGEST_CELL = 200
LONGEST_LINE = 300
CASE = ("Job", "Target", "Scheme")


def markdown_summary(run: RunRecord, comparison: Comparison | None = None) -> str:
    executed = Counter(job.result.executed for job in run.jobs if job.result)
    ran = ", ".join(f"{count} on `{what}`" for what, count in executed.most_common())
    compared = Counter(filter(None, map(describe_compared, run.jobs)))
    held = ", ".join(f"{count} `{what}`" for what, count in compared.most_common())
    parts = [
        f"## oprig: {code_span(run.name or run.id)}",
        f"**{tally(run)}**. Executed: {ran or 0}." + (f" Compared: {held}." if held else ""),
        *_models(run),
    ]
    if comparison:
        parts += _changes(comparison)
    for upgrade in upgrades(run.jobs):
        parts += _upgrade(upgrade)
    troubled = (job for job in run.jobs if job.failed or not has_verdict(job))
    parts += table(
        "Failures and errors",
        (*CASE, "Verdict", "Why"),
        ((*_case(job), job.outcome, _why(job)) for job in troubled),
    )
    parts += _figures(run)
    for title, column, describe in (
        ("Weak checks", "Why", describe_weak),
        ("Ops on the CPU", "Ops", describe_host_ops),
    ):
        rows = ((*_case(job), words) for job in run.jobs if (words := describe(job)))
        parts += table(title, (*CASE, column), rows)
    parts += table("Notes", ("Note", "Jobs"), shared_notes(run.jobs))
    if has_estimates(run.jobs):
        parts.append(ESTIMATES)
    parts += _layers(run)
    return "\n\n".join(parts) + "\n"


def unfinished_summary(reason: str) -> str:
    return f"## oprig\n\n**No verdict**: {code_span(reason)}\n"


def _models(run: RunRecord) -> list[str]:
    """Those that went wrong come first, as not all may be shown."""
    models = [job for job in run.jobs if job.result and is_model(job)]
    models.sort(key=is_troubled, reverse=True)
    parts = []
    for job in models[:MOST_MODELS]:
        assert job.result is not None
        lines = [
            f"- {line.check}: **{line.status}** {_span(line.details)}".rstrip()
            for line in model_checks(job)
        ]
        lines += [f"  - {_span(line)}" for line in why_slow(job)]
        notes = notes_of(job.result)
        lines += [f"- note: {_span(note)}" for note in notes[:MOST_NOTES]]
        if more := len(notes[MOST_NOTES:]):
            lines.append(f"- and {more} more notes")
        parts += [f"### {describe_outcome(job)}: {_span(' '.join(_case(job)))}"]
        parts += ["\n".join(lines)]
    if more := len(models[MOST_MODELS:]):
        parts.append(f"And {more} more models, whose checks are in the JUnit XML.")
    return parts


def _figures(run: RunRecord) -> list[str]:
    columns = filled(FIGURES, run.jobs)
    models_first = sorted(run.jobs, key=is_model, reverse=True)
    cells = ((job, [describe(job) for describe in columns.values()]) for job in models_first)
    rows = ((*_case(job), *figures) for job, figures in cells if any(figures))
    return table("Figures", (*CASE, *columns), rows)


def _layers(run: RunRecord) -> list[str]:
    shown = (job for job in run.jobs if (job.failed or job.job.get("layers")) and layer_rows(job))
    parts = []
    for job in islice(shown, MOST_LAYER_TABLES):
        title = f"Layers of {code_span(' '.join(_case(job)))}"
        parts += table(title, LAYER_HEADER, layer_rows(job, whole=False))
    return parts


def _case(job: JobRecord) -> tuple[str, str, str]:
    board = f" ({name})" if (name := board_of(job)) else ""
    return job.name, job.target + board, job.scheme + on_toolchain(job)


def _upgrade(upgrade: Upgrade) -> list[str]:
    versions = describe_versions(upgrade)
    heading = f"From {code_span(upgrade.base)} to {code_span(upgrade.toolchain)}"
    if versions:
        heading += f" ({code_span(versions)})"
    parts = [f"{heading}: **{describe_counts(upgrade)}**."]
    for title, listed in reversed(list(differences(upgrade))):
        rows = ((one.name, one.target, one.scheme, words) for one, words in listed)
        parts += table(f"With {code_span(upgrade.toolchain)}: {title}", (*CASE, "Change"), rows)
    return parts


def _why(job: JobRecord) -> str | None:
    return job.result.message if job.result else job.waiting


def _changes(comparison: Comparison) -> list[str]:
    counts = f"{comparison.added} cases added, {comparison.removed} removed"
    parts = [f"Against {code_span(comparison.base_id)}: **{comparison.headline}**; {counts}."]
    for title, changes in (
        ("New failures", comparison.new_failures),
        ("New errors", comparison.new_errors),
        ("Errors that the baseline has too", comparison.repeated_errors),
        ("No longer checked", comparison.no_longer_checked),
        ("Fixed", comparison.mended),
    ):
        parts += table(title, (*CASE, "Before", "After"), map(_change_row, changes))
    rows = (
        (g.name, g.target, g.scheme, g.subject, f"{g.before:.7g}", f"{g.after:.7g}")
        for g in comparison.growth
    )
    return parts + table("Growth", (*CASE, "Figure", "Before", "After"), rows)


def _change_row(change: Change) -> Sequence[str | None]:
    return change.name, change.target, change.scheme, change.before, change.now


def table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str | None]], most: int = MOST_ROWS
) -> list[str]:
    if not (listed := list(rows)):
        return []
    cells = [header, ["---"] * len(header), *([*map(code_span, row)] for row in listed[:most])]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    more = [f"And {len(listed) - most} more."] if listed[most:] else []
    return [f"### {title} ({len(listed)})", lines, *more]


def code_span(text: str | None) -> str:
    """The span suits a table, which takes one backslash off each bar before it reads it."""
    return _span(text, LONGEST_CELL).replace("|", "\\|")


def _span(text: str | None, longest: int = LONGEST_LINE) -> str:
    """Only in a code span does a forge leave links, mentions and markup alone."""
    if not text:
        return ""
    shown = printable(text)
    shown = shown if len(shown) <= longest else shown[:longest] + "..."
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence} {shown} {fence}"
