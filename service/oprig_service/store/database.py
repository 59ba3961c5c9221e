"""Opens and migrates the database, and lends it out one transaction at a time."""

import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError, DBAPIError, InternalError, OperationalError

from oprig.errors import InvalidRequest, NoSpace, OprigError, ServiceError, Unreachable
from oprig_service.store.calls import fill_op_calls

FILE_NAME = "oprig.db"
# A frozen API process would otherwise hold the write lock for good.
POSTGRESQL_OPTIONS = "-c idle_in_transaction_session_timeout=10s"
CONNECT_TIMEOUT_S = "5"
# What follows an `@` in a password would be taken for the host, which errors name.
AT_SIGN_IN_PASSWORD = re.compile(r"[\w+]+://[^:/]*:[^@]*@([^?]*|[^/]*)@|.*[?&]\w*password=[^&]*@")
WRITE_LOCK = 0x6F70726967
DISK_FULL = (
    "SQLITE_FULL",
    "SQLITE_IOERR_WRITE",
    "SQLITE_IOERR_SHMOPEN",
    "SQLITE_IOERR_SHMSIZE",
    "53100",
)
BUSY_S = 30


class NoDatabase(OprigError):
    """oprig has never kept anything there."""


def database_url(text: str | None, data_dir: Path) -> URL:
    """Reads `--database`. No message repeats it, as it may hold a password."""
    if text is None:
        return URL.create("sqlite", database=str(data_dir / FILE_NAME))
    if AT_SIGN_IN_PASSWORD.match(text := text.strip()):
        raise InvalidRequest.at(("--database",), "write an @ in the password as %40")
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return _with_defaults(url.set(drivername="postgresql+psycopg"))
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(str(url.database)).absolute()))
    raise InvalidRequest.at(("--database",), "expected postgresql://… or sqlite:///FILE")


def shown(url: URL) -> str:
    """Names the database for a message."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    where = {name: url.query[name] for name in ("host", "port", "dbname") if name in url.query}
    return url.set(drivername="postgresql", query=where).render_as_string(hide_password=True)


def _with_defaults(url: URL) -> URL:
    """The URL outranks libpq's variables, and both outrank oprig."""
    given = url.normalized_query.get("options") or [os.environ.get("PGOPTIONS", "")]
    timeout = os.environ.get("PGCONNECT_TIMEOUT", CONNECT_TIMEOUT_S)
    # Of two values for one setting, PostgreSQL takes the later.
    options = " ".join([POSTGRESQL_OPTIONS, *given]).strip()
    return url.set(query={"connect_timeout": timeout, **url.query, "options": options})


class Database:
    """There is one writer at a time, across all processes, so no transaction can race another."""

    def __init__(self, url: URL, *, create: bool = True, alone: bool = False) -> None:
        """With `alone`, SQLite shuts other processes out, and needs no room to be opened."""
        self.shared = url.get_backend_name() == "postgresql"
        """This is true if other API processes may be using it too."""
        self.file = None if self.shared else Path(str(url.database))
        where = shown(url)
        if self.file and not self.file.exists():
            if not create:
                raise NoDatabase(f"there is no database at {where}")
            try:
                self.file.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ServiceError(f"cannot keep data in {where}: {error.strerror}") from None
        self._engine = _postgresql(url) if self.shared else _sqlite(url, alone=alone)
        # A record is read in several statements, which must see one state.
        snapshot = {"isolation_level": "REPEATABLE READ"} if self.shared else {}
        self._reader = self._engine.execution_options(**snapshot)
        # Queueing here is fair, holds no connection, and has no timeout to run into.
        self._writing = threading.Lock()
        try:
            with self.read() as sql:
                self.is_new = MigrationContext.configure(sql).get_current_revision() is None
            if self.is_new and not create:
                raise NoDatabase(f"oprig has no tables in {where}")
            self._migrate()
        except CommandError as error:
            raise ServiceError(f"{where} is from a newer oprig: {error}") from None
        except DatabaseError as error:
            raise ServiceError(f"cannot open {where}: {error.orig}") from None
        except OprigError:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with _translated(), self._reader.begin() as sql:
            if not self.shared:
                sql.exec_driver_sql("BEGIN")
            yield sql

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Connection]:
        """What is not `durable` may be undone by a power cut, and so need not wait for the disk."""
        lock = f"SELECT pg_advisory_xact_lock({WRITE_LOCK})" if self.shared else "BEGIN IMMEDIATE"
        with self._writing, _translated(), self._engine.begin() as sql:
            if self.shared and not durable:
                sql.exec_driver_sql("SET LOCAL synchronous_commit = off")
            elif not self.shared and sql.info.get("durable", True) != durable:
                sql.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                sql.info["durable"] = durable
            sql.exec_driver_sql(lock)
            yield sql

    def maintain(self, script: str) -> None:
        """Runs statements of SQLite's that take no transaction, each to its end."""
        with self._writing, _translated(), closing(self._engine.raw_connection()) as connection:
            try:
                # Writers are held up meanwhile, so a long read is not waited for.
                connection.executescript(f"PRAGMA busy_timeout=1000; {script}")
            except sqlite3.OperationalError as error:
                raise OperationalError(script, None, error) from None
            finally:
                connection.executescript(f"PRAGMA busy_timeout={BUSY_S * 1000}")

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "oprig_service:store/migrations")
        with self.write() as sql:
            config.attributes["connection"] = sql
            has_op_calls = inspect(sql).has_table("op_calls")
            command.upgrade(config, "head")
            if not has_op_calls:
                fill_op_calls(sql)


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
    return create_engine(url, pool_size=8, max_overflow=8, pool_timeout=None)


def _sqlite(url: URL, *, alone: bool) -> Engine:
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        # The driver's own BEGIN leaves out reads and schema changes.
        connection.isolation_level = None
        if alone:
            connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
        # Debian's build would write zeros over what is deleted, which takes as much room again.
        pragmas = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=FAST")
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    engine = create_engine(url, connect_args={"timeout": BUSY_S}, pool_size=16, max_overflow=-1)
    event.listen(engine, "connect", configure)
    return engine
