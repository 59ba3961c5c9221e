"""Defines the plugin's options and hooks. Its wrappers are old-style, which pytest 7 has too."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from oprig_pytest import outcomes, session_run, toolchains
from oprig_pytest.lab import lab_of, named_server, toolchain_of
from oprig_pytest.targets import targets_of

HOOK = "oprig-upstream"
DEFAULT_TARGETS = ["ethos-u55", "ethos-u85"]
DEFAULT_SUITES = ["*.oprig.*"]
SUITE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
TAKE_ONE = ("server", "run-name", "baseline", "allow-growth", "json", "markdown")
TAKE_SEVERAL = ("target", "toolchain", "label")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("oprig")
    group.addoption(
        "--oprig",
        action="store_true",
        help="run the programs of ExecuTorch's Arm test pipelines on oprig, in place of an FVP",
    )
    group.addoption(
        "--oprig-server",
        metavar="URL",
        help="the service to use (default: $OPRIG_SERVER, or else a private one)",
    )
    group.addoption(
        "--oprig-target",
        action="append",
        default=[],
        metavar="TARGET[,TARGET]",
        help="run tests that take `oprig_target`, and suite jobs that name no target, on each",
    )
    toolchains.add_options(group)
    session_run.add_options(group)
    parser.addini("oprig_targets", "the default of --oprig-target", "args", DEFAULT_TARGETS)
    parser.addini("oprig_suites", "glob patterns of oprig's suite files", "args", DEFAULT_SUITES)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Upstream looks for its FVPs on import, and a conftest.py may be what imports it.
    options = early_config.known_args_namespace
    if options.oprig and not toolchains.must_start_again(options):
        _hook_upstream(early_config)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    _check_flags(config.invocation_params.args)
    if not toolchains.must_start_again(config.option):
        return None
    with closing(lab_of(config)):
        return toolchains.start_again(config)


def _check_flags(arguments: Sequence[object]) -> None:
    """Only the command line is looked at, so that it may still override `addopts`."""
    flags = {f"--oprig-{name}": name in TAKE_ONE for name in (*TAKE_ONE, *TAKE_SEVERAL)}
    given: dict[str, str] = {}
    words = map(str, arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag not in flags:
            continue
        value = value if equals else next(words, "")
        if not value.strip():
            raise pytest.UsageError(f"{flag}: the value is empty; give one, or leave it out")
        if flags[flag] and given.setdefault(flag, value) != value:
            raise pytest.UsageError(f"{flag}: given twice, with different values; it takes one")


def _hook_upstream(config: pytest.Config) -> None:
    from oprig_pytest.upstream import UpstreamHook

    if not config.pluginmanager.has_plugin(HOOK):
        config.pluginmanager.register(UpstreamHook(config), HOOK)


def pytest_configure(config: pytest.Config) -> None:
    # Where a conftest.py is what loads this plugin, the call above never came.
    if config.getoption("oprig"):
        _hook_upstream(config)
    if config.getoption("oprig_target"):
        # A slip is refused here, once, and not for each file that is collected.
        targets_of(config)
    toolchain_of(config)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(session_run.SessionRun(config), "oprig-build")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    lab_of(node.config).share_with(node)


@pytest.hookimpl(hookwrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, None]:
    outcome = yield
    if outcome.excinfo or file_path.suffix.lower() not in SUITE_SUFFIXES:
        return
    collectors = outcome.get_result()
    # Other plugins read YAML and JSON too, so a file on the command line is theirs first.
    named = parent.session.isinitpath(file_path) and not collectors
    if named or any(map(file_path.match, parent.config.getini("oprig_suites"))):
        from oprig_pytest.suites import SuiteFile

        outcome.force_result([*collectors, SuiteFile.from_parent(parent, path=file_path)])


# The outermost wrapper, so that it has the last word over an xfail mark.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    outcome = yield
    if not outcome.excinfo:
        outcomes.amend(outcome.get_result(), item, call.excinfo.value if call.excinfo else None)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    hooked = config.getoption("oprig") and not config.getoption("collectonly")
    stats = terminalreporter.stats
    has_jobs = any(outcomes.jobs_in(report) for group in stats.values() for report in group)
    if not (hooked or has_jobs):
        return
    # A session that does not use oprig must not import it.
    from oprig_pytest.summary import links, summarize

    lines = summarize(stats, hooked=hooked)
    # A private service ends with pytest, so a link to it would be dead.
    if has_jobs and (server := named_server(config)):
        lines += links(stats, server)
    terminalreporter.section("oprig")
    for line in lines:
        terminalreporter.line(line)
