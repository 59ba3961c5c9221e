"""The service as a process: its data directory, its socket, its workers, and its end."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout

from oprig.errors import ServiceError
from oprig.limits import Limits
from oprig_service.api.app import create_app
from oprig_service.api.context import Context
from oprig_service.dispatcher import Dispatcher
from oprig_service.pool import Pool
from oprig_service.store.blobs import Blobs
from oprig_service.store.database import Database

DRAIN_S = 5


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, before_shutdown: Callable[[], None]) -> None:
        super().__init__(config)
        self._before_shutdown = before_shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._before_shutdown()
        await super().shutdown(sockets)


def serve(host: str, port: int, data_dir: Path, workers: int, limits: Limits) -> None:
    logging.basicConfig(format="oprig: %(message)s")
    # uvicorn raises the signal again once it has stopped, and the cleaning up must still happen.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        data_dir = stack.enter_context(_own(data_dir))
        database = stack.enter_context(closing(Database(data_dir / "oprig.db")))
        dispatcher = Dispatcher(database, limits)
        context = Context(dispatcher, Blobs(data_dir / "blobs"), secrets.token_hex(16), workers)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        pool = Pool(dispatcher, url, context.worker_secret, data_dir / "oprig-work")
        pool.start(workers)
        stack.callback(pool.stop)

        def before_shutdown() -> None:
            pool.stop()
            dispatcher.wakeups.close()

        config = uvicorn.Config(
            create_app(context),
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=DRAIN_S,
        )
        print(f"oprig is serving on {url} (workers: {workers}, data: {data_dir})", flush=True)
        _Server(config, before_shutdown).run([listener])


def serve_privately(workers: int, limits: Limits) -> None:
    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    with tempfile.TemporaryDirectory(prefix="oprig-", ignore_cleanup_errors=True) as folder:
        threading.Thread(target=stop_with_parent, daemon=True).start()
        serve("127.0.0.1", 0, Path(folder), workers, limits)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ServiceError(f"cannot listen on port {port}: {reason}; try --port") from None
    # asyncio sets this only on sockets that it made. Without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _own(data_dir: Path) -> Iterator[Path]:
    """Keep a second service out: it would take this one's running jobs for interrupted."""
    data_dir = data_dir.expanduser().resolve()
    lock = FileLock(data_dir / "oprig.lock", blocking=False)
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise ServiceError(f"another oprig is serving from {data_dir}") from None
    except OSError as error:
        raise ServiceError(f"cannot keep data in {data_dir}: {error.strerror}") from None
    try:
        yield data_dir
    finally:
        lock.release()
