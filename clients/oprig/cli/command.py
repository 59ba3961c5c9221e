"""What a subcommand is. Other packages add theirs through the entry point `oprig.commands`."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from oprig.errors import ServiceError
from oprig.extras import how_to_install
from oprig.settings import Setting


class Exit(IntEnum):
    OK = 0
    FAILURE = 1
    USAGE = 2
    NO_VERDICT = 3


@dataclass(frozen=True)
class Command:
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


def add_flag(parser: argparse.ArgumentParser, setting: Setting, **changes: Any) -> None:
    """Add a setting's flag, which outranks its variable. `changes` hold for this command."""
    setting = replace(setting, **changes)
    shown = "" if setting.default is None else f"; default {setting.default}"
    parser.add_argument(
        f"--{setting.name.replace('_', '-')}",
        type=setting.kind,
        default=setting.given or setting.default,
        metavar=setting.kind.placeholder,
        help=f"{setting.meaning} ({setting.variable}{shown})",
    )


def add_setting(
    parser: argparse.ArgumentParser, name: str, meaning: str, default: Any = None, **options: Any
) -> None:
    """Add a flag that is also an `OPRIG_…` environment variable."""
    variable = f"OPRIG_{name.upper()}"
    shown = "" if default is None else f"; default {default}"
    parser.add_argument(
        f"--{name.replace('_', '-')}",
        default=os.environ.get(variable) or default,
        help=f"{meaning} ({variable}{shown})",
        **options,
    )


def whole_number(least: int, most: int = 2**63) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            bounds = f"from {least}" + (f" to {most}" if most < 2**63 else " up")
            raise argparse.ArgumentTypeError(f"expected a whole number {bounds}, not {text!r}")
        return int(text)

    return read


@contextmanager
def needs_extra(extra: str, otherwise: str | None = None) -> Iterator[None]:
    """Put around the import of a part that the bare install cannot load."""
    try:
        yield
    except ModuleNotFoundError as error:
        ways = filter(None, [otherwise, how_to_install(extra)])
        raise ServiceError(f"this install has no {error.name}; {', or '.join(ways)}") from None
