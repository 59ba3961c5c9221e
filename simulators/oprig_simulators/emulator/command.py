"""Defines the command line of `oprig emulate`, which is also an FVP's."""

import argparse
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from oprig_simulators.corstone.installation import NOT_AN_FVP
from oprig_simulators.corstone.uart import EMULATOR
from oprig_simulators.emulator import fvp_parameters
from oprig_simulators.emulator.uart import Console, Output
from oprig_simulators.errors import BadFirmware, Fault, SimulatorError, TimedOut, Unsupported

TIME_LIMIT_S = 600.0
# The word that the wrapper reads, and the exit status. The statuses are those of every command.
_ENDINGS: tuple[tuple[type[Exception], str, int], ...] = (
    (Fault, "fault", 1),
    (TimedOut, "timeout", 1),
    (Unsupported, "unsupported", 3),
    (BadFirmware, "error", 2),
    (argparse.ArgumentTypeError, "error", 2),
    (Exception, "error", 3),
)
_DEFAULT_MACS = {"u55": 128, "u65": 256, "u85": 128}


def add_arguments(parser: argparse.ArgumentParser, target: Callable[[str], str] = str) -> None:
    """`target` turns a target's name into that of an NPU, such as `ethos-u55-128`."""
    add = parser.add_argument
    add("firmware", nargs="?", metavar="FIRMWARE.elf", help="for a Corstone-300 or -320")
    add("--target", type=target, help="the NPU, such as ethos-u65-512; default ethos-u55-128")
    add(
        "--timelimit",
        "--cpulimit",
        "-T",
        type=_seconds,
        default=TIME_LIMIT_S,
        metavar="SECONDS",
        help=f"stop a firmware that is still running then; default {TIME_LIMIT_S:g}",
    )
    add("--stat", action="store_true", help="say how many instructions the CPU ran")
    fvp = parser.add_argument_group("as for an FVP").add_argument
    fvp("-a", "--application", metavar="FIRMWARE.elf", help="another way to name the firmware")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    fvp("-C", "--parameter", metavar="NAME=VALUE", help="see docs/emulator.md", **repeated)
    fvp("-f", "--config-file", type=Path, metavar="FILE", help="of parameters", **repeated)
    fvp("--data", metavar="FILE@ADDRESS", help="load a file into memory", **repeated)
    fvp("-q", "--quiet", action="store_true", help="has no effect")
    fvp("--version", action="version", version=NOT_AN_FVP)


def run(arguments: argparse.Namespace) -> int:
    output = Output(sys.stdout.buffer)
    try:
        return _emulate(arguments, output)
    except (SimulatorError, argparse.ArgumentTypeError, OSError) as error:
        word, status = next(row[1:] for row in _ENDINGS if isinstance(error, row[0]))
        _say(output, word, str(error))
        return status


def _emulate(arguments: argparse.Namespace, output: Output) -> int:
    from oprig_simulators.emulator.emulation import Setup, emulate  # `--help` needs none of it.
    from oprig_simulators.ethosu.npu import NPUS

    if bool(arguments.firmware) == bool(arguments.application):
        raise argparse.ArgumentTypeError("name one firmware: oprig emulate FIRMWARE.elf")
    lines = (line for path in arguments.config_file for line in path.read_text().splitlines())
    in_files = [re.sub(r"\s*=\s*", "=", line.partition("#")[0].strip(), count=1) for line in lines]
    parameters = fvp_parameters.read([*filter(None, in_files), *arguments.parameter])
    for parameter in parameters.ignored:
        _say(output, "warning", f"the parameter {parameter} has no effect here")
    values, npus = parameters.values, {npu.name: npu for npu in NPUS.values()}
    if (name := _npu_name(arguments.target, parameters)) not in npus:
        raise argparse.ArgumentTypeError(f"there is no {name}; the NPUs are {', '.join(npus)}")
    if not (folder := Path(values.get("folder", "."))).is_dir():
        raise argparse.ArgumentTypeError(f"semihosting-cwd is {folder}, which is not a folder")
    with _console(values, output) as console:
        setup = Setup(
            firmware=Path(arguments.firmware or _without_instance(arguments.application)),
            npu=npus[name],
            uart=console,
            console=output.write,
            folder=folder,
            time_limit_s=arguments.timelimit,
            command_line=values.get("command_line", ""),
            data=list(map(_placed, arguments.data)),
            vector_table=_number(values["vector_table"]) if "vector_table" in values else None,
            counts_to_shutdown=arguments.stat,
        )
        ending = emulate(setup)
    if arguments.stat:
        count = "an unknown number of" if ending.instructions is None else ending.instructions
        _say(output, "ran", f"{count} instructions; NPU jobs: {ending.npu_jobs}")
    return ending.status


def _npu_name(target: str | None, parameters: fvp_parameters.Parameters) -> str:
    macs = _number(parameters.values["macs"]) if "macs" in parameters.values else None
    if target:
        return f"{target.rpartition('-')[0]}-{macs}" if macs else target
    family = "u85" if parameters.is_corstone_320 else "u65" if macs == 512 else "u55"
    return f"ethos-{family}-{macs or _DEFAULT_MACS[family]}"


@contextmanager
def _console(values: dict[str, str], output: Output) -> Iterator[Console]:
    sink, name = values.get("out_file") or "-", values.get("in_file")
    with ExitStack() as files:
        source = sys.stdin.buffer if name == "-" else None
        if name and not source:
            source = files.enter_context(Path(name).open("rb"))
        if sink != "-":
            output = Output(files.enter_context(Path(sink).open("wb")))
        yield Console(
            output,
            source,
            stops_at_eot=values.get("shutdown_on_eot", "1").lower() not in ("0", "false"),
            shutdown_tag=values.get("shutdown_tag", "").encode(),
        )


def _without_instance(text: str) -> str:
    """An FVP takes a CPU's name before a file's, as in `cpu0=firmware.elf`."""
    return re.sub(r"^[\w.]*cpu[\d*]*=", "", text)


def _placed(text: str) -> tuple[Path, int]:
    name, at, address = _without_instance(text).rpartition("@")
    if not (at and Path(name).is_file()):
        raise argparse.ArgumentTypeError(f"--data takes FILE@ADDRESS, and {text} names no file")
    return Path(name), _number(address)


def _number(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("it takes a number of seconds above 0")
    return seconds


def _say(output: Output, word: str, text: str) -> None:
    """Names in a message come from the firmware, and must stay text on one line."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    print("\n" * output.is_mid_line + f"{EMULATOR}: {word}: {text}", file=sys.stderr, flush=True)
    output.is_mid_line = False
