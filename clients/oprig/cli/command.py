"""Defines a subcommand. Other packages add theirs through the entry point `oprig.commands`."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from oprig import settings
from oprig.errors import ServiceError
from oprig.extras import how_to_install
from oprig.settings import Setting


class Exit(IntEnum):
    OK = 0
    FAILURE = 1
    USAGE = 2
    NO_VERDICT = 3


@dataclass(frozen=True)
class Subcommand:
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


def add_flag(parser: argparse.ArgumentParser, setting: Setting, **changes: Any) -> None:
    """Adds a setting's flag, which outranks its variable. `changes` hold for this command."""
    setting = replace(setting, **changes)
    shown = "" if setting.default is None else f"; default {setting.default}"
    parser.add_argument(
        f"--{setting.name.replace('_', '-')}",
        type=setting.kind,
        default=setting.given or setting.default,
        metavar=setting.kind.placeholder,
        help=f"{setting.meaning} ({setting.variable}{shown})",
    )


def add_board_flags(parser: argparse.ArgumentParser) -> None:
    meaning = f"{settings.BOARD.meaning} ({settings.BOARD.variable})"
    parser.add_argument("--board", action="append", dest="boards", metavar="URL", help=meaning)
    add_flag(parser, settings.BOARD_BAUD)
    add_flag(parser, settings.BOARD_RESET)


def give_boards_to_workers(urls: list[str] | None, arguments: argparse.Namespace) -> None:
    """A worker reads these from its environment, whether it is this process or a child."""
    given = {
        settings.BOARD: ",".join(urls or ()),
        settings.BOARD_BAUD: arguments.board_baud,
        settings.BOARD_RESET: arguments.board_reset,
    }
    os.environ.update({setting.variable: str(value) for setting, value in given.items() if value})


@contextmanager
def needs_extra(extra: str, otherwise: str | None = None) -> Iterator[None]:
    """Wraps the import of a part that the bare install cannot load."""
    try:
        yield
    except ModuleNotFoundError as error:
        ways = filter(None, [otherwise, how_to_install(extra)])
        raise ServiceError(f"this install has no {error.name}; {', or '.join(ways)}") from None
