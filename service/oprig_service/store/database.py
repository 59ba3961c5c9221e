"""The database: opened, migrated, and lent out a transaction at a time."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError, DBAPIError, InternalError, OperationalError

from oprig.errors import InvalidRequest, NoSpace, ServiceError, Unreachable

FILE_NAME = "oprig.db"
WRITE_LOCK = 0x6F70726967
# A frozen API process would otherwise hold the write lock for good.
POSTGRESQL_OPTIONS = "-c idle_in_transaction_session_timeout=10s"
DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "53100")


def database_url(text: str | None, data_dir: Path) -> URL:
    """Read `--database`. No message repeats it, as it may hold a password."""
    if text is None:
        return URL.create("sqlite", database=str(data_dir / FILE_NAME))
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise InvalidRequest.at(("--database",), "expected postgresql://… or sqlite:///FILE")


class Database:
    """There is one writer at a time, across all processes, so no transaction can race another."""

    def __init__(self, url: URL) -> None:
        self.shared = url.get_backend_name() == "postgresql"
        """Whether other API processes may be using it too."""
        self._engine = _postgresql(url) if self.shared else _sqlite(url)
        # A record is read in several statements, which must see one state.
        snapshot = {"isolation_level": "REPEATABLE READ"} if self.shared else {}
        self._reader = self._engine.execution_options(**snapshot)
        # Queueing here is fair, holds no connection, and has no timeout to run into.
        self._writing = threading.Lock()
        where = url.render_as_string(hide_password=True).partition("?")[0]
        try:
            self._migrate()
        except CommandError as error:
            raise ServiceError(f"{where} is from a newer oprig: {error}") from None
        except DatabaseError as error:
            raise ServiceError(f"cannot open {where}: {error.orig}") from None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with _translated(), self._reader.begin() as sql:
            if not self.shared:
                sql.exec_driver_sql("BEGIN")
            yield sql

    @contextmanager
    def write(self) -> Iterator[Connection]:
        lock = f"SELECT pg_advisory_xact_lock({WRITE_LOCK})" if self.shared else "BEGIN IMMEDIATE"
        with self._writing, _translated(), self._engine.begin() as sql:
            sql.exec_driver_sql(lock)
            yield sql

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "oprig_service:store/migrations")
        with self.write() as sql:
            config.attributes["connection"] = sql
            command.upgrade(config, "head")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        if not (
            error.connection_invalidated or isinstance(error, OperationalError | InternalError)
        ):
            raise
        reason = str(error.orig).partition("\n")[0]
        codes = (getattr(error.orig, name, None) for name in ("sqlite_errorname", "sqlstate"))
        if any(code in DISK_FULL for code in codes):
            raise NoSpace(f"the database has no room to write: {reason}") from None
        raise Unreachable(f"the database is not available: {reason}") from None


def _postgresql(url: URL) -> Engine:
    settings = {"connect_timeout": 5, "options": POSTGRESQL_OPTIONS}
    return create_engine(url, connect_args=settings, pool_size=8, max_overflow=8, pool_timeout=None)


def _sqlite(url: URL) -> Engine:
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        # The driver's own BEGIN leaves out reads and schema changes.
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    engine = create_engine(url, connect_args={"timeout": 30}, pool_size=16, max_overflow=-1)
    event.listen(engine, "connect", configure)
    return engine
