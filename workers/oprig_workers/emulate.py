"""Defines `oprig emulate`. It is apart from the worker's commands, which take longer to load."""

import argparse

from oprig.cli.command import Subcommand, needs_extra
from oprig.job.targets import read_target
from oprig_simulators.emulator import command


def read_npu(text: str) -> str:
    try:
        target = read_target(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not target.npu:
        raise argparse.ArgumentTypeError(f"{text} is no Ethos-U, such as ethos-u55-128")
    return target.name


def _run(arguments: argparse.Namespace) -> int:
    with needs_extra("emulator"):
        return command.run(arguments)


EMULATE = Subcommand(lambda parser: command.add_arguments(parser, read_npu), _run)
