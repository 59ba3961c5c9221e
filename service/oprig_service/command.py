"""`oprig serve`, `token` and `prune`. Every command loads this, so the service is imported late."""

import argparse
import dataclasses
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from oprig.cli.command import (
    Command,
    Exit,
    add_setting,
    needs_extra,
    positive_number,
    whole_number,
)
from oprig.cli.logs import add_log_level, start_logging
from oprig.hosting.memory import usable_mib, usual_workers
from oprig.job.limits import Limits
from oprig_service.roles import GRANTS
from oprig_service.settings import DATA_DIR, Settings


def _folder(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _add_store(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    meaning = "for jobs and blobs" if default else f"the service's; else {DATA_DIR}, if it is there"
    add_setting(parser, "data_dir", meaning, default, type=_folder, metavar="DIR")
    add_setting(parser, "database", "postgresql://…, in place of SQLite", metavar="URL")


def _add_keep_days(parser: argparse.ArgumentParser) -> None:
    meaning = "delete what finished longer ago than this"
    add_setting(parser, "keep_days", meaning, type=positive_number, metavar="DAYS")


def _add_serve(parser: argparse.ArgumentParser) -> None:
    meaning = "beyond loopback, tokens are required"
    add_setting(parser, "host", meaning, Settings.host, type=lambda text: text.strip("[]"))
    add_setting(parser, "port", "0 takes a free one", Settings.port, type=whole_number(0, 65535))
    _add_store(parser, DATA_DIR)
    workers, usual = whole_number(0, 1024), usual_workers(usable_mib())
    add_setting(parser, "workers", "local workers", usual, type=workers, metavar="N")
    add_setting(parser, "redis", "the queue for `oprig worker`", metavar="URL")
    _add_keep_days(parser)
    add_log_level(parser)
    for name, meaning, read in (
        ("memory_limit_mib", "for a job on a local worker; by default, what fits", whole_number(1)),
        ("lease_s", "how long a worker may be silent", whole_number(5)),
        ("no_runner_s", "how long a job waits for a runner that nobody offers", positive_number),
        ("stall_s", "how long the queue may stand still and be healthy", positive_number),
    ):
        add_setting(parser, name, meaning, getattr(Settings, name), type=read, metavar="N")
    for name, field in Limits.model_fields.items():
        meaning = "most " + str(field.description).lower().rstrip(".")
        add_setting(parser, name, meaning, field.default, type=whole_number(1), metavar="N")
    # For `oprig.local_service`: a free port, throwaway data, and an end when stdin closes.
    parser.add_argument("--private", action="store_true", help=argparse.SUPPRESS)


def _serve(arguments: argparse.Namespace) -> int:
    with needs_extra("all", otherwise="give --server URL"):
        from oprig_service.server import serve, serve_privately
    given = vars(arguments)
    given["limits"] = Limits(**{name: given[name] for name in Limits.model_fields})
    settings = Settings(**{field.name: given[field.name] for field in dataclasses.fields(Settings)})
    start_logging("warning" if arguments.private else arguments.log_level)
    (serve_privately if arguments.private else serve)(settings)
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
    _add_keep_days(parser)


def _from_admin(name: str) -> Callable[[argparse.Namespace], int]:
    def run(arguments: argparse.Namespace) -> int:
        with needs_extra("service"):
            admin = import_module("oprig_service.admin")
        getattr(admin, name)(arguments)
        return Exit.OK

    return run


SERVE = Command(_add_serve, _serve)
TOKEN = Command(_add_token, _from_admin("manage_tokens"))
PRUNE = Command(_add_prune, _from_admin("prune_store"))
