"""The `oprig` command."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points, version

from oprig.cli.command import Command, Exit
from oprig.cli.doctor import DOCTOR
from oprig.cli.run import RUN
from oprig.errors import InvalidRequest, OprigError, SuiteError, TooLarge
from oprig.spelling import printable

USAGE_ERRORS = (InvalidRequest, SuiteError, TooLarge)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="oprig", description="Check PyTorch ops and models on Arm's Ethos-U NPUs."
    )
    parser.add_argument("--version", action="version", version=f"oprig {version('oprig')}")
    commands: dict[str, Command] = {"run": RUN, "doctor": DOCTOR}
    commands |= {entry.name: entry.load() for entry in entry_points(group="oprig.commands")}
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in commands.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        command.add_arguments(subparser)
        subparser.set_defaults(command=command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    command: Command = arguments.command
    try:
        return command.run(arguments)
    except OprigError as error:
        for line in str(error).split("\n"):
            print(f"oprig: {printable(line)}", file=sys.stderr)
        return Exit.USAGE if isinstance(error, USAGE_ERRORS) else Exit.NO_VERDICT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
