"""Implements the actions of `oprig toolchain`."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from oprig import Client
from oprig.cli.command import Exit
from oprig.cli.text import Terminal
from oprig.errors import InvalidRequest, ServiceError
from oprig.job.toolchains import DEFAULT
from oprig.rules.need import no_toolchain
from oprig_workers.toolchains import adding
from oprig_workers.toolchains.installed import (
    InstalledToolchain,
    Manifest,
    read_installed,
    toolchains_folder,
)
from oprig_workers.toolchains.launch import environment_for
from oprig_workers.toolchains.sources import Sources

SHOWN = {"ExecuTorch": "executorch", "Vela": "ethos-u-vela", "torch": "torch"}


def add(arguments: argparse.Namespace) -> int:
    sources = Sources.of(arguments.requirements, arguments.python, arguments.checkout)
    # To be stopped is one more way to fail, and leaves nothing behind either.
    for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    entry = adding.add(toolchains_folder(), arguments.name, sources, Terminal(sys.stderr).line)
    versions = _proven_versions(entry)
    tools = [f"{title} {versions[tool]}" for title, tool in SHOWN.items() if tool in versions]
    Terminal().line(f"added {entry.name}: {', '.join(tools)}")
    return Exit.OK


def remove(arguments: argparse.Namespace) -> int:
    adding.remove(toolchains_folder(), arguments.name)
    Terminal().line(f"removed {arguments.name}")
    return Exit.OK


def show(arguments: argparse.Namespace) -> int:
    rows = [[DEFAULT, *_cells(_own_versions()), "installed beside oprig"]] + [
        [name, *_cells(_proven_versions(entry)), _origin(entry.manifest)]
        for name, entry in read_installed(toolchains_folder()).items()
    ]
    terminal = Terminal()
    terminal.table(["Toolchain", *SHOWN, "From"], rows)
    if arguments.server:
        with Client(arguments.server) as client:
            offered = Counter(
                (name, *_cells(versions))
                for worker in client.workers()
                for name, versions in worker.toolchains.items()
            )
        terminal.line()
        rows = [[*row, str(count)] for row, count in sorted(offered.items())]
        terminal.table(["On the service", *SHOWN, "Workers"], rows)
    return Exit.OK


def python(arguments: argparse.Namespace) -> int:
    entries = read_installed(toolchains_folder())
    if arguments.name != DEFAULT and arguments.name not in entries:
        raise InvalidRequest.at((), no_toolchain(arguments.name, [DEFAULT, *entries]))
    entry = entries.get(arguments.name)
    with tempfile.TemporaryDirectory(prefix="oprig-toolchain-") as links:
        try:
            environment = environment_for(entry, Path(links), os.environ) if entry else None
            command = [str(entry.python) if entry else sys.executable, *arguments.arguments]
            process = subprocess.Popen(command, env=environment)
        except OSError as error:
            raise ServiceError(
                f"the toolchain `{arguments.name}` does not start: {error}"
            ) from None
        # Ctrl-C reaches it by itself.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    return status if status >= 0 else 128 - status


def _cells(versions: Mapping[str, str]) -> list[str]:
    return [versions.get(tool, "-") for tool in SHOWN.values()]


def _proven_versions(entry: InstalledToolchain) -> dict[str, str]:
    return entry.manifest.proven.versions if entry.manifest.proven else {}


def _own_versions() -> dict[str, str]:
    found = {}
    for tool in SHOWN.values():
        with suppress(PackageNotFoundError):
            found[tool] = version(tool)
    return found


def _origin(manifest: Manifest) -> str:
    flags = [f"--with {requirement}" for requirement in manifest.requirements]
    flags += [f"--python {manifest.python}"] if manifest.python else []
    flags += [f"--checkout {manifest.checkout.sources}"] if manifest.checkout else []
    return " ".join(flags)
