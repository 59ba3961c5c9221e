"""Defines `oprig serve`, `token` and `prune`. Every command loads this, so it imports late."""

import argparse
import dataclasses
import gc
from collections.abc import Callable
from importlib import import_module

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
from oprig.hosting.memory import usable_mib, usual_workers
from oprig.job.limits import Limits
from oprig_service.roles import GRANTS
from oprig_service.settings import Settings

SERVING = (
    settings.HOST,
    settings.PORT,
    settings.DATA_DIR,
    settings.DATABASE,
    settings.REDIS,
    settings.KEEP_DAYS,
    settings.LOG_LEVEL,
    settings.MEMORY_LIMIT_MIB,
    settings.LEASE_S,
    settings.NO_RUNNER_S,
    settings.STALL_S,
)


def _add_store(parser: argparse.ArgumentParser) -> None:
    meaning = f"the service's; else {settings.DATA_DIR.default}, if it is there"
    add_flag(parser, settings.DATA_DIR, meaning=meaning, default=None)
    add_flag(parser, settings.DATABASE)


def _add_serve(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, settings.WORKERS, default=usual_workers(usable_mib()))
    for setting in (*SERVING, *settings.limits_of(Limits)):
        add_flag(parser, setting)
    add_board_flags(parser)
    # For `oprig.local_service`: a free port, throwaway data, and an end when stdin closes.
    parser.add_argument("--private", action="store_true", help=argparse.SUPPRESS)


def _serve(arguments: argparse.Namespace) -> int:
    if arguments.boards and not arguments.workers:
        raise InvalidRequest.at(("--board",), "it is for local workers, and there are none")
    give_boards_to_workers(arguments.boards, arguments)
    given = vars(arguments)
    given["limits"] = Limits(**{name: given[name] for name in Limits.model_fields})
    chosen = Settings(**{field.name: given[field.name] for field in dataclasses.fields(Settings)})
    start_logging("warning" if arguments.private else arguments.log_level)
    # Imports make objects that last, so collecting among them is wasted.
    gc.disable()
    with needs_extra("all", otherwise="give --server URL"):
        if arguments.private:
            import_module("oprig_service.private").serve_privately(chosen)
        else:
            import_module("oprig_service.server").serve(chosen)
    return Exit.OK


def _add_token(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    create = actions.add_parser("create", help="make a token, and print it this once")
    create.add_argument("name")
    create.add_argument("--role", action="append", choices=GRANTS, required=True, dest="roles")
    revoke = actions.add_parser("revoke", help="refuse a token from now on")
    revoke.add_argument("name")
    for action in (create, revoke, actions.add_parser("list", help="show names and roles")):
        _add_store(action)


def _add_prune(parser: argparse.ArgumentParser) -> None:
    _add_store(parser)
    add_flag(parser, settings.KEEP_DAYS)


def _from_admin(name: str) -> Callable[[argparse.Namespace], int]:
    def run(arguments: argparse.Namespace) -> int:
        with needs_extra("service"):
            admin = import_module("oprig_service.admin")
        getattr(admin, name)(arguments)
        return Exit.OK

    return run


SERVE = Subcommand(_add_serve, _serve)
TOKEN = Subcommand(_add_token, _from_admin("manage_tokens"))
PRUNE = Subcommand(_add_prune, _from_admin("prune_store"))
