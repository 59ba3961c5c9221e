"""Makes a run of a pytest session, and compares it with a baseline as `oprig run` does.

Tests send their jobs one by one, from any process. The process that hears every report gathers
them into a run at the end.
"""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from oprig_pytest.lab import lab_of, named_server
from oprig_pytest.outcomes import LONGEST_NAME, NO_VERDICT, blame_in, jobs_in

if TYPE_CHECKING:
    from oprig import RunRecord
    from oprig.rules.comparison import Comparison

# The options that choose tests, by where pytest keeps them.
SELECTORS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
    "lf": "--lf",
    "stepwise": "--sw",
    "oprig_target": "--oprig-target",
}
ENDED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


def add_options(group: pytest.OptionGroup) -> None:
    def add(name: str, meaning: str, **options: Any) -> None:
        group.addoption(f"--oprig-{name}", help=meaning, **options)

    add("run-name", "name the run (default: from the tests that are chosen)", metavar="NAME")
    add("label", "label the run and its jobs", action="append", default=[], metavar="NAME=VALUE")
    meaning = "compare with a run: its id, a label such as branch=main, or a file from --oprig-json"
    add("baseline", meaning, metavar="RUN")
    add("regressions-only", "fail only for what is worse than that", action="store_true")
    add("allow-growth", "growth that is no regression (default: 5)", type=int, metavar="PERCENT")
    add("json", "write the run's record", type=Path, metavar="FILE")
    add("markdown", "write a Markdown summary", type=Path, metavar="FILE")


def run_name(config: pytest.Config) -> str:
    """Another choice of tests is another suite, so that a part never stands in for the whole."""
    if given := config.getoption("oprig_run_name"):
        return str(given)[:LONGEST_NAME]
    paths = (
        os.path.relpath(config.invocation_params.dir / a, config.rootpath) for a in config.args
    )
    words = ["pytest", *sorted(path for path in paths if path != ".")]
    for option, flag in SELECTORS.items():
        value = config.getoption(option, None)
        for each in filter(None, value if isinstance(value, list) else [value]):
            words += [flag] if each is True else [flag, str(each)]
    return " ".join(words)[:LONGEST_NAME]


class SessionRun:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._options, self._lab = config, config.option, lab_of(config)
        self._job_ids: list[str] = []
        self._blamed: Counter[str] = Counter()
        """Each job failed this many tests."""
        self._whole = True
        self._base: RunRecord | None = None
        self._run: RunRecord | None = None
        self._comparison: Comparison | None = None
        self._remarks: list[str] = []
        # A test may change the working directory.
        self._json, self._markdown = (
            path and path.absolute()
            for path in (self._options.oprig_json, self._options.oprig_markdown)
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses now what would otherwise go wrong after the last test."""
        options = self._options
        if options.oprig_regressions_only and not options.oprig_baseline:
            raise pytest.UsageError("--oprig-regressions-only needs --oprig-baseline")
        if (options.oprig_allow_growth or 0) < 0:
            raise pytest.UsageError("--oprig-allow-growth cannot be negative")
        if options.oprig_baseline or options.oprig_label or self._markdown:
            self._prepare()

    def _prepare(self) -> None:
        from oprig import OprigError
        from oprig.client.gate import find_baseline, write_report
        from oprig.reports.markdown import unfinished_summary

        try:
            name, labels = run_name(self._config), self._lab.labels
            if self._markdown:
                write_report(self._markdown, unfinished_summary("pytest made no run").encode())
            if reference := self._options.oprig_baseline:
                flag = "--oprig-baseline"
                self._base = find_baseline(lambda: self._lab.client, reference, name, labels, flag)
        except OprigError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._whole &= not report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._job_ids += [str(job["id"]) for job in jobs_in(report)]
        if report.failed and (blame := blame_in(report)):
            self._blamed[blame] += 1

    def pytest_keyboard_interrupt(self) -> None:
        """`pytest.exit` comes here too, and may name any exit status."""
        self._whole = False

    # First, so that a status which another plugin sets is not forgiven.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        stopped = session.shouldfail or session.shouldstop or session.exitstatus not in ENDED
        if stopped or not self._whole:
            if self._job_ids:
                self._remarks.append("some tests did not run, so the jobs were not made a run")
            return
        if self._job_ids:
            self._conclude(session)
        if self._options.oprig_regressions_only and (self._run or not self._job_ids):
            session.exitstatus = self._status(session)

    def _conclude(self, session: pytest.Session) -> None:
        from oprig import OprigError
        from oprig.cli.command import Exit

        try:
            self._run = self._make_run()
        except OprigError as error:
            self._remarks.append(f"the run could not be recorded: {error}")
            if self._base or self._json or self._markdown:
                session.exitstatus = session.exitstatus or Exit.NO_VERDICT

    def _make_run(self) -> RunRecord:
        from oprig.client.gate import baseline_labels, run_json, write_report
        from oprig.reports.markdown import markdown_summary

        percent = self._options.oprig_allow_growth
        labels = self._lab.labels | (baseline_labels(self._base, percent) if self._base else {})
        run = self._lab.client.gather(self._job_ids, name=run_name(self._config), labels=labels)
        if self._base:
            self._comparison = self._compare(run, self._base)
        if self._json:
            write_report(self._json, run_json(run, self._comparison).encode())
        if self._markdown:
            write_report(self._markdown, markdown_summary(run, self._comparison).encode())
        return run

    def _compare(self, run: RunRecord, base: RunRecord) -> Comparison:
        from oprig.rules.comparison import ALLOWED_GROWTH, compare_runs

        percent = self._options.oprig_allow_growth
        found = compare_runs(run, base, ALLOWED_GROWTH if percent is None else percent / 100)
        # A test may expect its job to fail, by a mark or with `pytest.raises`.
        for changes in (found.new_failures, found.new_errors, found.repeated_errors):
            changes[:] = [change for change in changes if change.job_id in self._blamed]
        return found

    def _status(self, session: pytest.Session) -> int:
        from oprig.cli.command import Exit

        # A baseline knows jobs alone, so it excuses no other failure, nor another plugin's.
        if others := session.testsfailed - self._blamed.total():
            self._remarks.append(f"failures that are not a job's, and always count: {others}")
        if others or (self._comparison and self._comparison.regressed):
            return Exit.FAILURE
        unknown = self._blamed[NO_VERDICT] or (self._comparison and not self._comparison.passed)
        return Exit.NO_VERDICT if unknown else Exit.OK

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in (*self._describe_run(), *self._remarks):
            terminalreporter.line(line)

    def _describe_run(self) -> list[str]:
        if self._run is None:
            return []
        from oprig.cli.report import comparison_lines
        from oprig.reports.links import run_link
        from oprig.spelling import printable

        told = comparison_lines(self._comparison) if self._comparison else []
        lines = [printable(title + rest) for (title, _style), rest in told]
        # A private service ends with pytest, so a link to it would be dead.
        if server := named_server(self._config):
            lines.append(f"the run: {run_link(server, self._run.id)}")
        return lines
