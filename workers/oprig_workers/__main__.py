"""A local worker, as `oprig serve` starts it: `python -m oprig_workers URL ID FOLDER`."""

import os
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from oprig.errors import Unreachable
from oprig_workers.supervision.link import Link
from oprig_workers.supervision.worker import Worker


def _stop_with_service() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _stop(*_: object) -> None:
    # A second signal must not cut the cleaning up short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit()


def main(url: str, name: str, folder: str) -> None:
    secret = sys.stdin.readline().strip()
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_stop_with_service, daemon=True).start()
    with suppress(Unreachable), closing(Worker(Link(url, name, secret), Path(folder))) as worker:
        worker.work()


if __name__ == "__main__":
    main(*sys.argv[1:])
