"""Makes a virtual environment that borrows another Python's packages, without changing them."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from oprig.errors import OprigError
from oprig_workers.toolchains.checkout import seal
from oprig_workers.toolchains.installed import InstalledToolchain

OLDEST_PYTHON = [3, 11]
LINES_OF_A_FAILURE = 15
# These have no `__init__.py`, so two versions of one would be mixed.
NAMESPACES = ("executorch", "ethosu")
ASK_SITES = """
import json, site, sys
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps([sys.version_info[:2], user + site.getsitepackages()]))
"""
ASK_EXECUTORCH = """
import importlib.util, json
spec = importlib.util.find_spec("executorch")
print(json.dumps(list(spec.submodule_search_locations) if spec else []))
"""
PIP_PROGRESS = (
    "Collecting",
    "Downloading",
    "Building wheel ",
    "Installing",
    "Successfully installed",
)

Report = Callable[[str], None]


class NotAdded(OprigError):
    """A toolchain could not be made, or does not work."""


def create(entry: InstalledToolchain, base: Path, tell: Report) -> None:
    tell(f"making an environment that borrows the packages of {base}")
    version, sites = _ask(base, ASK_SITES)
    if version < OLDEST_PYTHON:
        raise NotAdded(f"{base} is Python {version[0]}.{version[1]}, and oprig needs 3.11 or later")
    _call([base, "-P", "-m", "venv", "--without-pip", entry.folder], "venv")
    lines = [f"import site; site.addsitedir({site!a})\n" for site in sites]
    # The files are read in the order of their names, and the environment's own must come first.
    (entry.packages / "zz_borrowed.pth").write_text("".join(lines))


def install(entry: InstalledToolchain, requirements: Sequence[str], tell: Report) -> None:
    def relay(line: str) -> None:
        if line.lstrip().startswith(PIP_PROGRESS):
            tell(f"  {line.strip()}")

    tell(f"installing {', '.join(requirements)}")
    pip = [sys.executable, "-P", "-m", "pip", "--python", str(entry.python), "install"]
    # Few of the modules are ever imported, and to compile them all takes most of the time.
    options = ["--no-compile", "--no-input", "--no-warn-conflicts", "--disable-pip-version-check"]
    _call([*pip, *options, "--", *requirements], "pip", relay)
    for name in NAMESPACES:
        if (entry.packages / name).is_dir():
            seal(entry.packages / name)


def installed_executorch(entry: InstalledToolchain) -> Path:

    for folder in map(Path, _ask(entry.python, ASK_EXECUTORCH)):
        if (folder / "extension/pybindings").is_dir():
            return folder
    raise NotAdded(
        "a checkout needs an installed ExecuTorch for its compiled parts; "
        "add one, as in --with executorch==1.5.1"
    )


def _ask(python: Path, script: str) -> list[Any]:
    lines = _call([python, "-c", f"import sys; del sys.path[0]\n{script}"], str(python))
    try:
        return list(json.loads(lines[-1]))
    except (IndexError, TypeError, ValueError):
        raise NotAdded(f"{python} does not answer as a Python does") from None


def _call(command: Sequence[str | Path], what: str, hear: Report = lambda line: None) -> list[str]:
    """Returns the last lines that it printed."""
    last: deque[str] = deque(maxlen=LINES_OF_A_FAILURE)
    # Packages that only this shell has on its path would look installed.
    environment = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=environment | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
    except OSError as error:
        raise NotAdded(f"{what} does not start: {error.strerror}") from None
    with process:
        try:
            for line in process.stdout or ():
                hear(line)
                if line.strip() and not line.startswith("Requirement already"):
                    last.append(line.rstrip())
        except BaseException:
            # pip starts itself again in the new Python, and must not go on writing.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise NotAdded("\n".join([f"{what} failed:", *(f"  {line}" for line in last)]))
    return list(last)
