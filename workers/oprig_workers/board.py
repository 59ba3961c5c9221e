"""Defines `oprig board`. The code that does its work is imported late."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from oprig import settings
from oprig.cli.command import Exit, Subcommand, add_flag, needs_extra
from oprig.cli.connect import add_server
from oprig.cli.models import add_model_arguments
from oprig.errors import InvalidRequest, ServiceError
from oprig.protocol.programs import TITLES
from oprig_workers.emulate import read_npu
from oprig_workers.hardware import sources

CHECK_S = 120
MOST_SRAM_KIB = 2048


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: object, meaning: str) -> argparse.ArgumentParser:
        own = actions.add_parser(name, help=meaning, description=meaning)
        own.set_defaults(function=function)
        return own

    add = action("source", _source, "write the agent's C source into a folder").add_argument
    add("folder", type=Path, metavar="DIR")
    add("--for", dest="port", choices=sources.PORTS, help="add the port for this board")

    check = action("check", _check, "say what a board is, and run the stored program on it")
    check.add_argument("url", metavar="URL", help="a serial port, or a URL of pyserial's")
    add_flag(check, settings.BOARD_BAUD)
    add_flag(check, settings.BOARD_RESET)

    meaning = "hold a board against the simulator and the estimated cycles, and write a report"
    compare = action("compare", _compare, meaning)
    compare.add_argument("files", nargs="+", metavar="FILE", help="a suite or a model")
    meaning = "of the board, unless a worker of --server has it"
    compare.add_argument("--url", help=meaning)
    default = Path("board-report.md")
    compare.add_argument("--report", type=Path, default=default, help=f"default {default}")
    add_flag(compare, settings.BOARD_BAUD)
    add_flag(compare, settings.BOARD_RESET)
    add_server(compare)
    add_model_arguments(compare)

    add = action("simulate", _simulate, "run the agent on the emulator, as a board").add_argument
    add("--target", type=read_npu, default="ethos-u55-128", help="default ethos-u55-128")
    add("--port", type=settings.PORT.kind, default=0, help="of 127.0.0.1; by default a free one")
    meaning = "give it this much SRAM and no other memory, as a small board has"
    add("--sram-kib", type=settings.whole_number(8, MOST_SRAM_KIB), metavar="N", help=meaning)


def _source(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in sources.files(arguments.port):
            # A port is its owner's to change, and the agent is not.
            if file.name not in sources.CORE and (folder / file.name).exists():
                print(f"{folder / file.name} is there already, and was kept")
            else:
                print(shutil.copyfile(file, folder / file.name))
    except OSError as error:
        raise InvalidRequest.at(("DIR",), f"cannot write to it: {error}") from None
    return Exit.OK


def _check(arguments: argparse.Namespace) -> int:
    with needs_extra("worker"):
        from filelock import Timeout

        from oprig_workers.hardware.connection import Connection, lock_for
        from oprig_workers.hardware.description import Address
        from oprig_workers.hardware.errors import BoardError, InUse, OutOfTime
        from oprig_workers.hardware.frames import Memory
    address = Address(url=arguments.url, baud=arguments.board_baud, reset=arguments.board_reset)
    try:
        with (
            lock_for(address).acquire(CHECK_S),
            closing(Connection(address, time.monotonic() + CHECK_S)) as connection,
        ):
            session, counters = connection.revive()
    except BoardError as error:
        raise ServiceError(f"the board at {address.url} does not work: {error}") from None
    except (InUse, OutOfTime, Timeout):
        raise ServiceError(f"the board at {address.url} is in use") from None
    print(board := session.identity)
    for memory, (size, kind) in zip(Memory, board.banks, strict=True):
        if size:
            print(f"  {memory.name.lower():10} {size:,} bytes of {TITLES[kind]}")
    cycles = f", in {counters.cycles:,} cycles" if board.silicon else ""
    print(f"It runs the stored program correctly{cycles}{', after a reset' * connection.resets}.")
    if connection.resent:
        print(f"Frames that had to be sent again: {connection.resent}")
    return Exit.OK


def _compare(arguments: argparse.Namespace) -> int:
    from oprig_workers.hardware.comparison import compare

    return compare(arguments)


def _simulate(arguments: argparse.Namespace) -> int:
    with needs_extra("worker"):
        from oprig_simulators.errors import SimulatorError
        from oprig_workers.hardware.simulation import SimulatedBoard, build, missing
    if problem := missing():
        raise ServiceError(problem)
    try:
        board = SimulatedBoard(arguments.port, lambda text: print(text, file=sys.stderr))
    except OSError as error:
        raise InvalidRequest.at(("--port",), f"cannot listen there: {error.strerror}") from None
    signal.signal(signal.SIGUSR1, lambda *_: board.reset())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    flags = [f"-DSRAM_ONLY={1024 * arguments.sram_kib}"] if arguments.sram_kib else []
    try:
        with tempfile.TemporaryDirectory(prefix="oprig-agent-") as folder:
            firmware = build(Path(folder, "agent.elf"), arguments.target, *flags)
            print(f"An emulated {arguments.target} is at {board.url}", flush=True)
            board.run(firmware, arguments.target)
    except SimulatorError as error:
        raise ServiceError(str(error)) from None
    return Exit.OK


BOARD = Subcommand(_add_arguments, lambda arguments: int(arguments.function(arguments)))
