"""The flags of `oprig run` that are for CI: labels, report files, and a baseline."""

import argparse
from pathlib import Path

from oprig.cli.command import Exit, add_setting, whole_number
from oprig.client.gate import write_report
from oprig.errors import InvalidRequest
from oprig.protocol.records import RunRecord
from oprig.reports.junit import junit_xml, unfinished_xml
from oprig.reports.markdown import markdown_summary, unfinished_summary
from oprig.rules.comparison import ALLOWED_GROWTH, Comparison


def add_ci_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--label", action="append", default=[], metavar="NAME=VALUE", help="label the run")
    add_setting(parser, "junit", "write JUnit XML", type=Path, metavar="FILE")
    add_setting(parser, "markdown", "write a Markdown summary", type=Path, metavar="FILE")
    meaning = "compare with a run: its id, a label such as branch=main, or a file from --json"
    add_setting(parser, "baseline", meaning, metavar="RUN")
    add("--regressions-only", action="store_true", help="fail only for what is worse than that")
    meaning = "growth in error, cycles or memory that is no regression"
    percent = round(100 * ALLOWED_GROWTH)
    add_setting(parser, "allow_growth", meaning, percent, type=whole_number(0), metavar="PERCENT")


def check_arguments(arguments: argparse.Namespace) -> None:
    """Refuse now what would otherwise go wrong after the whole run."""
    if arguments.regressions_only and not arguments.baseline:
        raise InvalidRequest.at(("--regressions-only",), "this needs --baseline")


def write_reports(
    arguments: argparse.Namespace, run: RunRecord, comparison: Comparison | None
) -> None:
    if arguments.junit:
        write_report(arguments.junit, junit_xml(run))
    if arguments.markdown:
        write_report(arguments.markdown, markdown_summary(run, comparison).encode())


def write_unfinished(arguments: argparse.Namespace, reason: str) -> None:
    if arguments.junit:
        write_report(arguments.junit, unfinished_xml(reason))
    if arguments.markdown:
        write_report(arguments.markdown, unfinished_summary(reason).encode())


def regression_exit_code(comparison: Comparison) -> Exit:
    if comparison.regressed:
        return Exit.FAILURE
    return Exit.OK if comparison.passed else Exit.NO_VERDICT
