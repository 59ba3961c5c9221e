"""Manages the disk space that an SQLite database takes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oprig.errors import NoSpace
from oprig_service.store.database import Database

MOST_BYTES = 32 * 2**20
SHARE_OF_DISK = 16
PAGES_AT_ONCE = 256


class Reserve:
    """This file holds some disk space back, since SQLite must write in order to delete."""

    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f"{database.name}.reserve")

    def keep(self, *, spare: int = 2) -> None:
        """Sets it aside, if the disk has room for it `spare` times."""
        disk = shutil.disk_usage(self._path.parent)
        size = min(MOST_BYTES, disk.total // SHARE_OF_DISK)
        if self._path.exists() or disk.free < spare * size:
            return
        try:
            with self._path.open("wb") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
                else:
                    file.write(bytes(size))
        except OSError:
            with suppress(OSError):
                self._path.unlink()

    @contextmanager
    def spent(self) -> Iterator[None]:
        self._path.unlink(missing_ok=True)
        try:
            yield
        finally:
            self.keep(spare=1)


def empty_log(database: Database) -> None:
    """Frees what the write-ahead log takes. That needs room if the database has grown."""
    with suppress(NoSpace):
        database.maintain("PRAGMA wal_checkpoint(TRUNCATE)")


def shrink(database: Database, file: Path) -> None:
    """Frees the space of deleted rows, which SQLite would keep for later ones."""
    with database.read() as sql:
        free, pages, incremental = (
            sql.exec_driver_sql(f"PRAGMA {name}").scalar_one()
            for name in ("freelist_count", "page_count", "auto_vacuum")
        )
    if incremental:
        for _ in range(0, free, PAGES_AT_ONCE):
            empty_log(database)
            database.maintain(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
    elif free > pages / 2 and shutil.disk_usage(file).free < file.stat().st_size:
        # A file made without that setting has to be written anew, which holds everyone up.
        empty_log(database)
        with suppress(NoSpace):
            database.maintain("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
    empty_log(database)
