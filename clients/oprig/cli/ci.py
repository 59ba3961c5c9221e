"""Defines the flags of `oprig run` that are for CI: labels, report files, and a baseline."""

import argparse

from oprig import settings
from oprig.cli.command import Exit, add_flag
from oprig.client.gate import write_report
from oprig.errors import InvalidRequest
from oprig.protocol.records import RunRecord
from oprig.reports.junit import junit_xml, unfinished_xml
from oprig.reports.markdown import markdown_summary, unfinished_summary
from oprig.rules.comparison import ALLOWED_GROWTH, Comparison


def add_ci_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--label", action="append", default=[], metavar="NAME=VALUE", help="label the run")
    for setting in (settings.JUNIT, settings.MARKDOWN, settings.BASELINE):
        add_flag(parser, setting)
    add("--regressions-only", action="store_true", help="fail only for what is worse than that")
    add_flag(parser, settings.ALLOW_GROWTH, default=round(100 * ALLOWED_GROWTH))


def check_arguments(arguments: argparse.Namespace) -> None:
    """Refuses now what would otherwise go wrong after the whole run."""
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
