"""These commands work on the store itself, whether or not a service is running."""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from oprig.cli.text import Terminal
from oprig.errors import InvalidRequest, NoSpace
from oprig.hosting.secrets import TOKEN
from oprig.settings import DATA_DIR
from oprig.spelling import printable
from oprig_service.store import tokens
from oprig_service.store.blobs import BlobStore
from oprig_service.store.database import Database, NoDatabase, database_url, shown
from oprig_service.store.reserve import Reserve
from oprig_service.store.retention import describe, prune


def _data_dir(arguments: argparse.Namespace) -> Path:
    return Path(arguments.data_dir or DATA_DIR.default).resolve()


@contextmanager
def _open(
    arguments: argparse.Namespace, *, create: bool = False, freeing: bool = False
) -> Iterator[Database]:
    """A token in a database that no service uses would leave the real one open to everyone."""
    url = database_url(arguments.database, _data_dir(arguments))
    create = create and bool(arguments.database or arguments.data_dir)
    with ExitStack() as stack:
        try:
            database = Database(url, create=create)
        except NoDatabase as error:
            advice = "give the service's own --data-dir or --database"
            raise InvalidRequest.at((), f"{error}; {advice}") from None
        except NoSpace:
            if not freeing or url.get_backend_name() != "sqlite":
                raise
            stack.enter_context(Reserve(Path(str(url.database))).spent())
            database = Database(url, create=False, alone=True)
        stack.enter_context(closing(database))
        verb = "made a new database at" if database.is_new else "using the database at"
        # Standard output is for the token alone.
        print(f"oprig: {verb} {printable(shown(url))}", file=sys.stderr)
        yield database


def manage_tokens(arguments: argparse.Namespace) -> None:
    creating, secret = arguments.action == "create", None
    if arguments.action != "list" and TOKEN.search(arguments.name):
        raise InvalidRequest.at(("name",), "this is a token itself; `oprig token list` has names")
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
    folder = _data_dir(arguments) / "blobs"
    with _open(arguments, freeing=True) as database:
        if not (folder.is_dir() or arguments.data_dir):
            message = f"there are no blobs at {folder}; give the service's own data directory"
            raise InvalidRequest.at(("--data-dir",), message)
        gone = prune(database, BlobStore(folder), arguments.keep_days)
    print(f"deleted {describe(gone)}")
