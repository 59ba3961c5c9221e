"""The sweep's test loop: shuffled, resumable, and safe from a test that crashes."""

import gc
import hashlib
import importlib
import importlib.util
import re
import sys
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from oprig import Client, JobRecord, OprigError, Unreachable
from oprig.rules.verdict import one_line
from oprig_pytest import harness
from oprig_pytest.lab import lab_of
from oprig_pytest.outcomes import jobs_in
from tools.conformance import shortcuts
from tools.conformance.isolation import Lost, isolated
from tools.sweeps.upstream.journal import UNEXPECTED, Journal, Launch, Outcome, Row, npu_of

STRICT_XPASS = "[XPASS(strict)]"
PYTEST_OPTIONS = (
    "--oprig",
    "--config-file=/dev/null",
    "--assert=plain",
    "--capture=no",
    "--tb=line",
    "--no-summary",
    "-qq",
    "--disable-warnings",
    "--disable-plugin-autoload",
    *("-p", "oprig_pytest.plugin"),
    *("-p", "no:cacheprovider", "-p", "no:logging", "-p", "no:unraisableexception"),
)


@dataclass
class _Seen:
    """What one run of one test did."""

    reports: list[pytest.TestReport] = field(default_factory=list)
    error: BaseException | None = None
    compared: bool = False


@dataclass
class Sweep:
    """A pytest plugin that takes the place of the test loop."""

    journal: Journal
    audit_every: int
    """One in so many tests is also run without the shortcuts. With 0, none is taken."""
    cpu_s: int
    redo: re.Pattern[str] | None = None
    started: bool = False
    _seen: _Seen = field(default_factory=_Seen)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("a file of tests cannot be imported")
        tests = {item.nodeid: item for item in session.items if npu_of(item.nodeid)}
        self.journal.plan(tests)
        self.started = True
        done = {name for name, row in self.journal.rows().items() if not self._is_redone(row)}
        todo = [tests[name] for name in in_order(tests) if name not in done]
        gc.freeze()
        answers = isolated(self._settle, todo, cpu_s=self.cpu_s, log=self.journal.directory / "log")
        for number, (item, answer) in enumerate(answers, len(tests) - len(todo) + 1):
            if isinstance(answer, Lost):
                answer = Row(test=item.nodeid, outcome="error", message=answer.reason)
            if answer.message.startswith(f"{Unreachable.__name__}: "):
                # That says nothing of the test, and every test after it would end the same way.
                pytest.exit(answer.message)
            self.journal.add(answer)
            print(f"{number}/{len(tests)} {answer.outcome}: {answer.test}", file=sys.stderr)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        if call.excinfo is not None:
            self._seen.error = call.excinfo.value
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seen.reports.append(report)

    def _is_redone(self, row: Row) -> bool:
        return bool(self.redo and self.redo.search(f"{row.outcome}: {row.test}"))

    def _settle(self, item: pytest.Item) -> Row:
        # One collection of the young objects after a test costs far less than many during it.
        gc.disable()
        hurried = self.audit_every > 0 and not _is_expected_to_fail(item)
        row = self._run(item, take_shortcuts=hurried)
        # Only a plain pass is believed of the shortcuts, and a sample of those is checked.
        if hurried and (
            row.outcome not in ("passed", "skipped") or _lot(row.test) % self.audit_every == 0
        ):
            quick, row = row, self._run(item, take_shortcuts=False)
            # A shortcut that stops a test before it has a program has misled nobody.
            if quick.outcome == "passed" or quick.launches:
                row.same_without_shortcuts = row.agrees_with(quick)
        if row.outcome in UNEXPECTED and row.launches:
            _keep_evidence(lab_of(item.config).client, row, self.journal.directory / "evidence")
        gc.collect(0)
        return row

    def _run(self, item: pytest.Item, *, take_shortcuts: bool) -> Row:
        seen = self._seen = _Seen()
        with shortcuts.applied() if take_shortcuts else nullcontext(), self._watch_comparisons():
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        lab = lab_of(item.config)
        jobs = [job for report in seen.reports for job in jobs_in(report)]
        return Row(
            test=item.nodeid,
            outcome=outcome_of(seen.reports),
            message=_message(seen),
            launches=[_launch(lab.client.get(str(job["id"]))) for job in jobs],
            compared=seen.compared,
        )

    def _watch_comparisons(self) -> Any:
        tester = importlib.import_module(f"{harness.PACKAGE}.tester.arm_tester").ArmTester
        compare = tester._compare_outputs

        def watched(instance: Any, *args: Any, **kwargs: Any) -> Any:
            # At any other stage, what is compared came from PyTorch or the reference model.
            self._seen.compared |= instance.cur.name == "SERIALIZE"
            return compare(instance, *args, **kwargs)

        return mock.patch.object(tester, "_compare_outputs", watched)


def outcome_of(reports: Sequence[pytest.TestReport]) -> Outcome:
    for report in reports:
        if report.failed and report.when != "call":
            return "error"
        if report.failed:
            return "strict xpass" if str(report.longrepr).startswith(STRICT_XPASS) else "failed"
        if hasattr(report, "wasxfail"):
            return "xfailed" if report.skipped else "xpassed"
        if report.skipped:
            return "skipped"
    return "passed"


def _message(seen: _Seen) -> str:
    if (error := seen.error) is None:
        return one_line(" ".join(str(r.longrepr) for r in seen.reports if r.longrepr))
    while error.__cause__ is not None and not isinstance(error, OprigError):
        error = error.__cause__
    return one_line(f"{type(error).__name__}: {error}")


def _launch(record: JobRecord) -> Launch:
    return Launch(
        job=record.id,
        program=record.job["program"]["blob"],
        outcome=record.outcome,
        executed=record.result.executed if record.result else "nothing",
    )


def _keep_evidence(client: Client, row: Row, folder: Path) -> None:
    last = row.launches[-1]
    folder /= re.sub(r"[^\w.+-]+", "_", row.test)[:200]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.pte").write_bytes(client.download(last.program))
    if client.get(last.job).result:
        client.artifacts(last.job, folder)


def in_order(tests: Mapping[str, pytest.Item]) -> list[str]:
    """Shuffled, and such that a sweep which is cut short has still seen the most it could.

    The xfails go first, since only they can be strict xpasses. Then the test functions take turns.
    """
    cases: Counter[str] = Counter()
    turns = {}
    for name in sorted(tests, key=_lot):
        if _is_expected_to_fail(tests[name]):
            turns[name] = 0
        else:
            function = name.partition("[")[0]
            cases[function] += 1
            turns[name] = cases[function]
    return sorted(turns, key=turns.__getitem__)


def _is_expected_to_fail(item: pytest.Item) -> bool:
    return any(mark.kwargs.get("condition", True) for mark in item.iter_markers("xfail"))


def _lot(name: str) -> int:
    """A shuffle that is the same on every machine, and whichever tests are left."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])


def upstream_tests() -> Path:
    spec = importlib.util.find_spec(harness.PACKAGE)
    assert spec is not None
    assert spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)), "ops")


def run(sweep: Sweep, server: str, folder: Path, files: Sequence[str]) -> None:
    """With no `files`, the whole folder is swept."""
    # The conftest.py that seeds upstream's tests is in the folder above them.
    roots = [f"--rootdir={folder}", f"--confcutdir={folder.parent}"]
    paths = [str(folder / file) for file in files or [""]]
    pytest.main([*PYTEST_OPTIONS, *roots, f"--oprig-server={server}", *paths], plugins=[sweep])
