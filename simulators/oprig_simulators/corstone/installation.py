"""Finds the FVPs and the firmware on this machine."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from oprig_simulators.corstone import firmware
from oprig_simulators.corstone.boards import BOARDS, CorstoneBoard
from oprig_simulators.corstone.firmware import Firmware
from oprig_simulators.errors import Broken

FVP_PATH = "OPRIG_FVP_PATH"
FIRMWARE_PATH = "OPRIG_FIRMWARE_PATH"
CHECKOUT = "EXECUTORCH_ROOT"

# A script that calls the emulator may have an FVP's name. This is its answer to `--version`.
NOT_AN_FVP = "oprig emulate: QEMU and oprig's simulator, and not an FVP"

_PROBE_S = 60
_NO_FVP = f"put it on PATH, or set {FVP_PATH} or {CHECKOUT} (see docs/fvp.md)"
_NO_FIRMWARE = (
    "build it with ExecuTorch's backends/arm/test/setup_testing.sh, "
    f"and set {CHECKOUT} or {FIRMWARE_PATH}"
)


@dataclass(frozen=True)
class FvpSetup:
    """Pairs an FVP that starts with firmware for it."""

    executable: Path
    firmware: Firmware
    environment: Mapping[str, str] = field(repr=False)
    arguments: tuple[str, ...] = ()
    """These come before the FVP's own. The emulator has some, as its executable is Python."""


@dataclass(frozen=True)
class Installation:
    setups: list[FvpSetup]
    problems: dict[str, str]
    """For each NPU product that has no FVP and firmware, this says why and how to fix that."""

    @property
    def problem(self) -> str | None:
        """Says why there is no FVP with firmware at all."""
        return None if self.setups else "; ".join(dict.fromkeys(self.problems.values()))


def find(environment: Mapping[str, str]) -> Installation:
    checkout = _checkout(environment)
    executables = {board: _executable(board, environment, checkout) for board in BOARDS}
    if not any(executables.values()):
        return Installation([], {b.product: f"no Corstone FVP is here; {_NO_FVP}" for b in BOARDS})
    builds, unreadable = find_firmware(environment)
    setups, problems = [], {}
    for board, executable in executables.items():
        own = [build for build in builds if build.board == board]
        if executable is None:
            problems[board.product] = f"{board.executable} is not here; {_NO_FVP}"
        elif not own:
            problems[board.product] = no_firmware(board, unreadable)
        elif problem := _probe(executable, needed := _environment(executable, environment)):
            problems[board.product] = problem
        else:
            setups += [FvpSetup(executable, build, needed) for build in own]
    return Installation(setups, problems)


def _paths(environment: Mapping[str, str], setting: str) -> list[Path]:
    parts = environment.get(setting, "").split(os.pathsep)
    return [Path(part).expanduser().absolute() for part in parts if part]


def _checkout(environment: Mapping[str, str]) -> list[Path]:
    """Returns the ExecuTorch checkout that is named, or else the one that we were started in."""
    around = (path for path in (Path.cwd(), *Path.cwd().parents) if (path / "arm_test").is_dir())
    return _paths(environment, CHECKOUT) or list(around)[:1]


def _executable(
    board: CorstoneBoard, environment: Mapping[str, str], checkout: list[Path]
) -> Path | None:
    # Arm's installer puts the executables in models/<platform>.
    named = _paths(environment, FVP_PATH)
    folders = [
        *named,
        *(folder for root in named for folder in sorted(root.glob("models/*"))),
        *_paths(environment, "PATH"),
        *(f for root in checkout for f in sorted(root.glob("examples/arm/*-scratch/*/models/*"))),
    ]
    found = shutil.which(board.executable, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def no_firmware(board: CorstoneBoard | None, unreadable: list[str]) -> str:
    lack = f"{board.name} has no firmware" if board else "no firmware is here"
    return "; ".join([lack, *unreadable, _NO_FIRMWARE])


def find_firmware(environment: Mapping[str, str]) -> tuple[list[Firmware], list[str]]:
    """Returns the builds, and says why each other one cannot be used."""
    builds, unreadable = [], []
    for build in _build_folders(environment, _checkout(environment)):
        try:
            if elf := firmware.elf_in(build):
                builds.append(firmware.read(build, elf))
        except (Broken, OSError) as error:
            unreadable.append(str(error))
    return builds, unreadable


def _build_folders(environment: Mapping[str, str], checkout: list[Path]) -> Iterator[Path]:
    for path in _paths(environment, FIRMWARE_PATH):
        folder = path.parent if path.name == firmware.ELF_NAME else path
        yield from [folder] if firmware.elf_in(folder) else sorted(folder.glob("*/"))
    for root in checkout:
        yield from sorted(root.glob(f"arm_test/{firmware.STOCK_BUILD}*"))


def _environment(executable: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The Corstone-320 links against a Python of its own, which only it may see."""
    libraries = executable.resolve().parent.parent.parent / "python/lib"
    if not libraries.is_dir():
        return dict(environment)
    path = filter(None, [str(libraries), environment.get("LD_LIBRARY_PATH")])
    return {**environment, "LD_LIBRARY_PATH": os.pathsep.join(path)}


def _probe(executable: Path, environment: Mapping[str, str]) -> str | None:
    try:
        done = subprocess.run(
            [executable, "--version"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{executable} does not start: {error}"
    if NOT_AN_FVP in " ".join(done.stdout.split()):
        return f"{executable} is oprig's emulator and not an FVP; it serves `runner: qemu`"
    said = (done.stderr or done.stdout).strip().rpartition("\n")[2]
    return f"{executable} does not start: {said or done.returncode}" if done.returncode else None
