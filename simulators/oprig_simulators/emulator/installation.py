"""Finds QEMU and ExecuTorch's firmware on this machine, and pairs them for the FVP's wrapper."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from oprig_simulators import corstone
from oprig_simulators.corstone.installation import find_firmware, no_firmware
from oprig_simulators.emulator import qemu
from oprig_simulators.emulator.platforms import PLATFORMS
from oprig_simulators.errors import SimulatorError

# Helium came with QEMU 6.2, and semihosting for unprivileged code with this.
OLDEST_QEMU = (7, 2)
_LIBRARIES = {"capstone": "capstone", "elftools": "pyelftools"}
_PROBE_S = 60


def find(environment: Mapping[str, str]) -> corstone.Installation:
    if problem := missing(environment):
        return corstone.Installation([], {board.product: problem for board in corstone.BOARDS})
    builds, unreadable = find_firmware(environment)
    setups, problems = [], {}
    for board in corstone.BOARDS:
        misfits = {build: _misfit(build) for build in builds if build.board == board}
        setups += [_setup(build, environment) for build, why in misfits.items() if not why]
        if all(misfits.values()):
            problems[board.product] = next(iter(misfits.values()), no_firmware(board, unreadable))
    if not (builds or unreadable):
        problems = dict.fromkeys(problems, no_firmware(None, []))
    return corstone.Installation(setups, problems)


def missing(environment: Mapping[str, str]) -> str | None:
    """Says why no firmware at all can be emulated here."""
    if not (program := shutil.which(qemu.PROGRAM, path=environment.get("PATH"))):
        return qemu.NOT_HERE
    if lacking := [name for module, name in _LIBRARIES.items() if not find_spec(module)]:
        return f"there is no {' or '.join(lacking)}; install oprig with the extra [emulator]"
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, errors="replace", timeout=_PROBE_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} does not start: {error}"
    if not (found := re.search(r"version (\d+)\.(\d+)", done.stdout)):
        return f"{program} does not start: {done.stderr.strip() or done.returncode}"
    if tuple(map(int, found.groups())) < OLDEST_QEMU:
        return f"{program} has {found[0]}, and oprig needs {'.'.join(map(str, OLDEST_QEMU))}"
    return None


def _misfit(build: corstone.Firmware) -> str:
    from oprig_simulators.emulator.elf import Elf  # Its library may not be installed.

    try:
        Elf(build.elf).check_fit(PLATFORMS[build.board.product.removeprefix("ethos-")])
    except SimulatorError as error:
        return str(error)
    return ""


def _setup(build: corstone.Firmware, environment: Mapping[str, str]) -> corstone.FvpSetup:
    words = "-m", "oprig_simulators.emulator", "--stat", "--target", build.npu
    return corstone.FvpSetup(Path(sys.executable), build, environment, words)
