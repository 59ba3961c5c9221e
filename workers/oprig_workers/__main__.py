"""`oprig serve` starts a local worker as `python -m oprig_workers URL MIB ID FOLDER`."""

import gc
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path


def _stop_with_service() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _stop(*_: object) -> None:
    # A second signal must not cut the cleaning up short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit()


def main(url: str, memory_limit_mib: str, name: str, folder: str) -> None:
    secret = sys.stdin.readline().strip()
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_stop_with_service, daemon=True).start()
    # Imports make objects that last, so collecting among them is wasted.
    gc.disable()
    from oprig_workers.toolchains.pool import ToolchainPool

    try:
        with closing(ToolchainPool(Path(folder), int(memory_limit_mib))) as pool:
            # The rest of this process is loaded while its toolchain is.
            with ThreadPoolExecutor() as meanwhile:
                meanwhile.submit(import_module, "oprig_workers.supervision.worker")
                pool.warm_up()
            from oprig_workers.supervision.link import ServiceLink
            from oprig_workers.supervision.worker import Worker

            gc.freeze()
            gc.enable()
            Worker(ServiceLink(url, name, secret), pool).work()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
