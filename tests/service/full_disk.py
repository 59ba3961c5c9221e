"""Fills the small file system at `sys.argv[1]` in several ways, and has `prune` free it."""

import hashlib
import os
import shutil
import sqlite3
import sys
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import update

from oprig import NoSpace, Result
from oprig.cli import main
from oprig_service.store import tables
from oprig_service.store.blobs import BlobStore
from oprig_service.store.job_states import cancel_run
from oprig_service.store.reserve import Reserve
from tests.service.test_store import StoreDriver, opened

MIB = 2**20
BULKY = {"labels": {str(number): "x" * 4000 for number in range(10)}}


def age(driver):
    with driver.store.write() as sql:
        for table in (tables.jobs, tables.runs):
            old = update(table).where(table.c.finished_at.is_not(None))
            sql.execute(old.values(finished_at=tables.now() - timedelta(days=3)))


def old_blob(driver, folder, size):
    """Give the path of a blob that only an old job refers to."""
    data = os.urandom(size)
    blobs, digest = BlobStore(folder / "blobs"), hashlib.sha256(data).hexdigest()
    blobs.put(data)
    os.utime(path := blobs.find(digest), (0, 0))
    driver.submit()
    driver.drain(driver.worker("w"), result=Result(verdict="pass", artifacts={"a": digest}))
    age(driver)
    return path


def play(folder, *, filled_by, serving, released=False):
    """A folder of an earlier release has no reserve, and a file that does not shrink by itself."""
    folder.mkdir()
    if released:
        with closing(sqlite3.connect(folder / "oprig.db")) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
    else:
        Reserve(folder / "oprig.db").keep()
    with ExitStack() as service:
        driver = StoreDriver(service.enter_context(opened(f"sqlite:///{folder}/oprig.db")))
        if filled_by != "rows":
            old_blob(driver, folder, (8 if filled_by == "blobs" else 2) * MIB)
        if filled_by != "blobs":
            driver.dispatcher.cancel(driver.submit_run("old", 120, **BULKY), cancel_run)
            age(driver)
        kept = driver.submit("kept")
        if not serving:
            service.close()
        with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert shutil.disk_usage(folder).free == 0
        if serving:
            with pytest.raises(NoSpace):
                driver.submit_run("no room", 200, **BULKY)
        assert main(["prune", "--keep-days=1", f"--data-dir={folder}"]) == 0
        assert shutil.disk_usage(folder).free > 4 * MIB
        assert (folder / "oprig.db.reserve").stat().st_size
    with opened(f"sqlite:///{folder}/oprig.db") as store:
        with store.read() as sql:
            assert sql.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            assert sql.exec_driver_sql("SELECT id FROM jobs").all() == [(kept,)]
        StoreDriver(store).submit()
    shutil.rmtree(folder)


if __name__ == "__main__":
    for serving in (True, False):
        for filled_by, released in (("rows", False), ("blobs", False), ("both", True)):
            print(filled_by, serving, released, flush=True)
            play(Path(sys.argv[1], "data"), filled_by=filled_by, serving=serving, released=released)
