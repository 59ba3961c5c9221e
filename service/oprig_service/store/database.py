"""The database: opened, migrated, and lent out a transaction at a time."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError

from oprig.errors import ServiceError


class Database:
    def __init__(self, path: Path) -> None:
        self._engine = create_engine(URL.create("sqlite", database=str(path)), max_overflow=-1)
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "begin", lambda sql: sql.exec_driver_sql("BEGIN"))
        # SQLite has one writer. Queueing here is fair, and has no timeout to run into.
        self._writing = threading.Lock()
        try:
            self._migrate()
        except CommandError as error:
            raise ServiceError(f"{path} is from a newer oprig: {error}") from None
        except DatabaseError as error:
            raise ServiceError(f"cannot open {path}: {error.orig}") from None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._engine.begin() as sql:
            yield sql

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._engine.begin() as sql:
            yield sql

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "oprig_service:store/migrations")
        with self.write() as sql:
            config.attributes["connection"] = sql
            command.upgrade(config, "head")


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # The driver's own BEGIN leaves out reads and schema changes.
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
