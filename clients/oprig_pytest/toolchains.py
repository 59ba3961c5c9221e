"""`--oprig-toolchain` restarts pytest in a toolchain, as upstream's tests compile in-process."""

from __future__ import annotations

import argparse
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from oprig_pytest.lab import lab_of, named_server, toolchain_of


def add_options(group: pytest.OptionGroup) -> None:
    meaning = "for each job that names none; with --oprig, pytest itself runs in it"
    group.addoption("--oprig-toolchain", action="append", default=[], metavar="NAME", help=meaning)
    # The second pytest gets this, with the URL of the first one's private service, if it has one.
    group.addoption("--oprig-within", help=argparse.SUPPRESS)


def must_start_again(options: argparse.Namespace) -> bool:
    named = set(options.oprig_toolchain) - {"default"}
    return bool(options.oprig and named) and options.oprig_within is None


def start_again(config: pytest.Config) -> int:
    """Runs the same command line in the toolchain's Python, and returns its exit status."""
    from oprig import OprigError

    name, folder = str(toolchain_of(config)), config.invocation_params.dir
    python = [sys.executable, "-P", "-m", "oprig", "toolchain", "python", name]
    _check_fit(python, name)
    try:
        unneeded = named_server(config) or config.getoption("collectonly")
        url = "" if unneeded else lab_of(config).start_private()
    except OprigError as error:
        raise pytest.UsageError(str(error)) from None
    # `python -m pytest` puts the working directory on the path, and `pytest` does not.
    safe = [] if any(Path(entry) == folder for entry in sys.path) else ["-P"]
    arguments = [f"--oprig-within={url}", *config.invocation_params.args]
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.suspend_global_capture(in_=True)
    with subprocess.Popen([*python, *safe, "-m", "pytest", *arguments], cwd=folder) as second:
        # Ctrl-C reaches it by itself.
        handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: second.terminate()}
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            return second.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _check_fit(python: list[str], name: str) -> None:
    ask = "import importlib.util, sys; sys.exit(99 * (not importlib.util.find_spec('pytest')))"
    done = subprocess.run([*python, "-P", "-c", ask], capture_output=True, text=True)
    if done.returncode:
        lacking = f"`{name}` has no pytest; add it again, with `--with pytest`"
        reason = lacking if done.returncode == 99 else done.stderr.strip().removeprefix("oprig: ")
        raise pytest.UsageError(
            f"--oprig compiles in pytest's own process, so it needs the toolchain here: {reason}"
        )
