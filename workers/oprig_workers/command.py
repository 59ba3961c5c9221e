"""Defines `oprig worker` and `oprig toolchain`. The code that does their work is imported late."""

import argparse

from oprig import settings
from oprig.cli.command import (
    Exit,
    Subcommand,
    add_board_flags,
    add_flag,
    give_boards_to_workers,
    needs_extra,
)
from oprig.cli.logs import start_logging
from oprig.errors import InvalidRequest
from oprig.hosting.memory import job_limit_mib, usable_mib, usual_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, settings.SERVER, meaning="the service to work for")
    add_flag(parser, settings.TOKEN, meaning="with the role `worker`; safer in the environment")
    memory = usable_mib()
    # It cannot know how many more share the machine, and so reckons with a full house.
    fits = job_limit_mib(memory, usual_workers(memory))
    add_flag(parser, settings.MEMORY_LIMIT_MIB, meaning="for a job", default=fits)
    for setting in (settings.REDIS, settings.ALIVE_FILE, settings.LOG_LEVEL):
        add_flag(parser, setting)
    add_board_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.server:
        raise InvalidRequest.at(("--server",), "say which service to work for")
    with needs_extra("worker"):
        from oprig_workers.supervision.remote import join_lab
    start_logging(arguments.log_level)
    give_boards_to_workers(arguments.boards, arguments)
    join_lab(
        arguments.server,
        arguments.redis,
        arguments.token,
        arguments.memory_limit_mib,
        arguments.alive_file,
    )
    return Exit.OK


def _add_toolchain(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: str, meaning: str) -> argparse.ArgumentParser:
        own = actions.add_parser(name, help=meaning, description=meaning)
        own.set_defaults(function=function)
        if name != "list":
            own.add_argument("name", metavar="NAME")
        return own

    add = action("add", "add", "make a toolchain, and prove it on a small job").add_argument
    meaning = "such as ethos-u-vela==5.2.0; give it again for several"
    add(
        "--with",
        action="append",
        default=[],
        dest="requirements",
        metavar="REQUIREMENT",
        help=meaning,
    )
    add("--checkout", metavar="DIR", help="of ExecuTorch; each edit shows in the next job")
    add("--python", metavar="PATH", help="start from its packages, and not from oprig's own")
    listing = action("list", "show", "show this machine's toolchains")
    add_flag(listing, settings.SERVER, meaning="also show what this service's workers offer")
    action("remove", "remove", "delete a toolchain")
    python = action("python", "python", "run a toolchain's Python, as for a script of your own")
    python.add_argument("arguments", nargs=argparse.REMAINDER, help="for Python")


def _manage(arguments: argparse.Namespace) -> int:
    with needs_extra("worker"):
        from oprig_workers.toolchains import actions
    return int(getattr(actions, arguments.function)(arguments))


WORKER = Subcommand(add_arguments, run)
TOOLCHAIN = Subcommand(_add_toolchain, _manage)
