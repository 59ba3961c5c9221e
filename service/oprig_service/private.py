"""Runs the service of `oprig.local_service`: a free port, throwaway data, and its caller's life."""

import os
import shutil
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from oprig_service.background.pool import WorkerPool
from oprig_service.listener import listen, url_of
from oprig_service.settings import Settings

HOST = "127.0.0.1"


def serve_privately(settings: Settings) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="oprig-", ignore_cleanup_errors=True) as folder,
        listen(HOST, 0) as listener,
    ):
        # The caller's environment may name a lab's database, which this must not join.
        own = replace(settings, data_dir=Path(folder), host=HOST, database=None, redis=None)
        # The workers load their toolchain while this process loads the rest of the service.
        workers = WorkerPool(url_of(*listener.getsockname()), Path(folder, "workers"), own)
        workers.fill()
        from oprig_service.server import serve

        threading.Thread(target=_stop_with_parent, args=(workers, folder), daemon=True).start()
        serve(own, (listener, workers))


def _stop_with_parent(workers: WorkerPool, folder: str) -> None:
    """Nobody is left to answer, and nothing is kept, so the caller need not wait for more."""
    os.read(sys.stdin.fileno(), 1)
    workers.stop(lambda worker, outcome, reason: None)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
