"""Runs the service as a process, with its data directory, its socket and its background tasks."""

import gc
import logging
import shutil
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import uvicorn
from filelock import FileLock, Timeout

from oprig.errors import InvalidRequest, ServiceError
from oprig_service.api.app import create_app
from oprig_service.api.context import Context
from oprig_service.background import janitor, pool
from oprig_service.background.queue_monitor import BEAT_S, QueueMonitor
from oprig_service.background.task import BackgroundTask
from oprig_service.dispatcher import Dispatcher
from oprig_service.listener import Server, listen, url_of
from oprig_service.metrics import collect_metrics
from oprig_service.settings import Settings, is_loopback
from oprig_service.store import live_workers, tokens
from oprig_service.store.blobs import BlobStore
from oprig_service.store.database import Database, database_url
from oprig_service.store.reserve import Reserve
from oprig_service.store.retention import describe, prune

DRAIN_S = 5
OBJECTS_BETWEEN_COLLECTIONS = 50_000
FORGET_EVERY_S = 1.0
PRUNE_EVERY_S = 3600
WORK = "oprig-work"
EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

log = logging.getLogger("oprig")


def serve(settings: Settings, early: tuple[socket.socket, pool.WorkerPool] | None = None) -> None:
    """`early` has a socket and workers that were started before this module was loaded."""
    # uvicorn raises the signal again once it has stopped, and the cleaning up must still happen.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        dispatcher, blobs = stack.enter_context(_open_store(settings))
        listener = early[0] if early else stack.enter_context(listen(settings.host, settings.port))
        host, port = listener.getsockname()[:2]
        own_url = url_of(EVERY_ADDRESS.get(host, host), port)
        workers = (
            early[1] if early else pool.WorkerPool(own_url, settings.data_dir / WORK, settings)
        )
        queue_monitor = QueueMonitor(dispatcher.database, settings)
        running = stack.enter_context(ExitStack())
        running.callback(dispatcher.wakeups.close)
        running.callback(workers.stop, dispatcher.strike_off)
        for task in _tasks(settings, dispatcher, blobs, workers):
            running.enter_context(task)
        running.enter_context(
            BackgroundTask("see whether the queue moves", queue_monitor.take, BEAT_S)
        )
        metrics = collect_metrics(dispatcher, queue_monitor)
        context = Context(settings, dispatcher, blobs, workers.secret, metrics, queue_monitor)
        config = uvicorn.Config(
            create_app(context),
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=DRAIN_S,
        )
        # A large run makes many objects and no cycles. Collecting would walk them again and again.
        gc.freeze()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        details = f"workers: {settings.workers}, data: {settings.data_dir}"
        print(f"oprig is serving on {url_of(host, port)} ({details})", flush=True)
        Server(config, running.close).run([listener])


def _tasks(
    settings: Settings, dispatcher: Dispatcher, blobs: BlobStore, workers: pool.WorkerPool
) -> list[BackgroundTask]:
    rounds = janitor.Janitor(dispatcher, settings, workers.kill)
    tasks = [
        BackgroundTask(
            "keep the local workers running",
            partial(workers.replace_dead, dispatcher.strike_off),
            pool.WATCH_S,
        ),
        BackgroundTask("watch the queue", rounds.make_round, janitor.ROUND_S),
        BackgroundTask("delete answered calls", dispatcher.forget_calls, FORGET_EVERY_S),
    ]
    if settings.redis:
        from oprig_service.background.feeder import REFILL_S, QueueFeeder

        tasks.append(
            BackgroundTask(
                "feed Redis", QueueFeeder(dispatcher.database, settings.redis).refill, REFILL_S
            )
        )
        dispatcher.on_queue.append(tasks[-1].hurry)
    if (days := settings.keep_days) is not None:
        tasks.append(
            BackgroundTask(
                "delete old runs",
                lambda: log.info("deleted %s", describe(prune(dispatcher.database, blobs, days))),
                PRUNE_EVERY_S,
            )
        )
    return tasks


@contextmanager
def _open_store(settings: Settings) -> Iterator[tuple[Dispatcher, BlobStore]]:
    data_dir = settings.data_dir
    url = database_url(settings.database, data_dir)
    with ExitStack() as stack:
        try:
            blobs = BlobStore(data_dir / "blobs")
            blobs.make_folder()
            if url.get_backend_name() == "sqlite":
                stack.enter_context(FileLock(f"{url.database}.lock", blocking=False))
        except Timeout:
            message = f"another oprig is serving from {url.database}; several need PostgreSQL"
            raise ServiceError(message) from None
        except OSError as error:
            raise ServiceError(f"cannot keep data in {error.filename}: {error.strerror}") from None
        database = stack.enter_context(closing(Database(url)))
        with database.read() as sql:
            if not (is_loopback(settings.host) or tokens.active_names(sql)):
                store = "the same --database" if settings.database else f"--data-dir {data_dir}"
                message = (
                    "serving beyond loopback needs a token; "
                    f"make one with `oprig token create` and {store}"
                )
                raise InvalidRequest.at(("--host",), message)
            left_over = [worker for worker, local, _ in live_workers.last_seen(sql) if local]
        dispatcher = Dispatcher(database, settings.limits)
        if database.file:
            Reserve(database.file).keep()
            # This is the only API process, so whatever an earlier one left is dead.
            blobs.drop_incoming()
            shutil.rmtree(data_dir / WORK, ignore_errors=True)
            for worker in left_over:
                dispatcher.strike_off(worker, "interrupted", "its service stopped")
        yield dispatcher, blobs
