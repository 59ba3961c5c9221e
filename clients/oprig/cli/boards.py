"""`oprig boards` lists the boards that a job can name."""

import argparse
import json

from oprig.cli.command import Exit, Subcommand
from oprig.cli.text import Terminal
from oprig.errors import SuiteError
from oprig.job.boards import Board
from oprig.job.known_boards import BOARDS, read_board
from oprig.rules.fit import RUNTIMES

HEADER = ["Board", "NPU", "MHz (NPU, CPU)", "SRAM", "Flash", "External", "DRAM", "Firmware"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="BOARD", help="list only these")
    parser.add_argument("--json", action="store_true", help="print each row in full")


def _size(count: int | None) -> str:
    if not count:
        return "no limit" if count is None else ""
    return f"{count // 2**20:,} MiB" if count % 2**20 == 0 else f"{count // 2**10:,} KiB"


def _firmware(board: Board) -> str:
    own = board.firmware
    facts = [
        own.format and f"{RUNTIMES[own.format]} only",
        own.arena_bytes and f"an arena of {_size(own.arena_bytes)}",
        own.kernels and f"{len(own.kernels)} kernels",
        own.flash_bytes and f"{_size(own.flash_bytes)} of flash",
        own.sram_bytes and f"{_size(own.sram_bytes)} of SRAM",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _row(board: Board) -> list[str]:
    sizes = map(_size, (board.flash_bytes, board.external_flash_bytes, board.dram_bytes))
    banks = " + ".join(map(_size, board.sram_banks))
    clocks = ", ".join(f"{mhz:g}" for mhz in (board.npu_mhz, board.cpu_mhz) if mhz)
    return [board.name, board.target, clocks, banks, *sizes, _firmware(board)]


def run(arguments: argparse.Namespace) -> int:
    try:
        boards = [BOARDS[read_board(name)] for name in arguments.names or BOARDS]
    except ValueError as error:
        raise SuiteError(str(error)) from None
    if arguments.json:
        print(json.dumps([board.to_json() for board in boards], indent=2))
    else:
        Terminal().table(HEADER, map(_row, boards))
    return Exit.OK


LIST_BOARDS = Subcommand(add_arguments, run)
