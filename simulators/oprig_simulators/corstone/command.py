"""Builds an FVP's command line."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from oprig_simulators.corstone.installation import FvpSetup

PROGRAM = "program.pte"
TERMINALS = (0, 1, 2, 5)
# The firmware's own command line is cut silently at 256 bytes.
_LONGEST_LINE = 255


def input_file(index: int) -> str:
    return f"i{index}.bin"


def output_file(index: int) -> str:
    return f"out-{index}.bin"


def _firmware_line(inputs: int) -> str:
    files = (f"-i {input_file(index)}" for index in range(inputs))
    return " ".join(["executor_runner", "-m", PROGRAM, "-o", "out", *files])


MOST_INPUTS = next(inputs for inputs in count() if len(_firmware_line(inputs + 1)) > _LONGEST_LINE)


def command_line(
    setup: FvpSetup,
    folder: Path,
    *,
    inputs: int,
    ports: Sequence[int],
    fast: bool,
    time_limit_s: int,
) -> list[str]:
    board = setup.firmware.board
    peripherals = {
        "visualisation.disable-visualisation": 1,
        "uart0.out_file": "'-'",
        # A line in a buffer would be lost when a hung FVP is killed.
        "uart0.unbuffered_output": 1,
        "uart0.shutdown_on_eot": 1,
        "telnetterminal0.start_telnet": 0,
    } | {f"telnetterminal{n}.start_port": port for n, port in zip(TERMINALS, ports, strict=True)}
    subsystem = {
        "ethosu.num_macs": setup.firmware.macs,
        "cpu0.semihosting-enable": 1,
        "cpu0.semihosting-stack_base": 0,
        "cpu0.semihosting-heap_limit": 0,
        "cpu0.semihosting-cwd": folder,
        "cpu0.semihosting-cmd_line": f"'{_firmware_line(inputs)}'",
    } | ({"ethosu.extra_args": "'--fast'"} if fast else {})
    parameters = [
        *(f"{board.peripherals}{name}={value}" for name, value in peripherals.items()),
        *(f"{board.subsystem}{name}={value}" for name, value in subsystem.items()),
        *board.own_parameters,
    ]
    return [
        str(setup.executable),
        *setup.arguments,
        *(word for parameter in parameters for word in ("-C", parameter)),
        *("-a", str(setup.firmware.elf), "--timelimit", str(time_limit_s)),
    ]
