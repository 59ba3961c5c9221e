"""Commands that work on the store itself, whether or not a service is running."""

import argparse
import re
from contextlib import closing
from pathlib import Path

from oprig.cli.text import Terminal
from oprig.errors import InvalidRequest, ServiceError
from oprig_service.store import tokens
from oprig_service.store.blobs import Blobs
from oprig_service.store.database import Database, database_url
from oprig_service.store.retention import prune


def _open(arguments: argparse.Namespace, *, create: bool) -> closing[Database]:
    url = database_url(arguments.database, arguments.data_dir)
    if url.get_backend_name() == "sqlite" and not (path := Path(str(url.database))).exists():
        if not create:
            raise InvalidRequest.at(("--data-dir",), f"there is no database at {path}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ServiceError(f"cannot keep data in {path.parent}: {error.strerror}") from None
    return closing(Database(url))


def manage_tokens(arguments: argparse.Namespace) -> None:
    creating, secret = arguments.action == "create", None
    if creating and not re.fullmatch(r"[\w.@-]{1,100}", arguments.name):
        raise InvalidRequest.at(("name",), "use up to 100 letters, digits, and any of . _ - @")
    with _open(arguments, create=creating) as database, database.write() as sql:
        if creating:
            secret = tokens.create(sql, arguments.name, dict.fromkeys(arguments.roles))
        elif arguments.action == "revoke":
            tokens.revoke(sql, arguments.name)
        listed = tokens.listing(sql)
    if secret:
        print(secret)
        return
    rows = (
        (
            t.name,
            t.roles,
            f"{t.created_at:%F}",
            f"revoked {t.revoked_at:%F}" if t.revoked_at else "",
        )
        for t in listed
    )
    Terminal().table(("Name", "Roles", "Created", "State"), rows)


def prune_store(arguments: argparse.Namespace) -> None:
    if arguments.keep_days is None:
        raise InvalidRequest.at(("--keep-days",), "say how many days to keep")
    with _open(arguments, create=False) as database:
        gone = prune(database, Blobs(arguments.data_dir / "blobs"), arguments.keep_days)
    print("deleted " + ", ".join(f"{count} {kind}" for kind, count in gone.items()))
