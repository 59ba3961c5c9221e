"""Holds what the routes work with."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CollectorRegistry

from oprig.job.limits import Limits
from oprig.protocol.records import JobRecord, RunRecord, RunSummary
from oprig.rules.need import NO_WORKER
from oprig_service.background.queue_monitor import QueueMonitor
from oprig_service.dispatcher import Dispatcher
from oprig_service.settings import Settings
from oprig_service.store.blobs import BlobStore
from oprig_service.store.job_states import unfinished_among

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    settings: Settings
    dispatcher: Dispatcher
    blobs: BlobStore
    worker_secret: str
    metrics: CollectorRegistry
    queue_monitor: QueueMonitor

    @property
    def limits(self) -> Limits:
        return self.dispatcher.limits

    async def read(self, query: Callable[..., T], *arguments: Any) -> T:
        """Calls a function of the store, off the event loop."""

        def transaction() -> T:
            with self.dispatcher.database.read() as sql:
                return query(sql, *arguments)

        return await run_in_threadpool(transaction)

    async def wait(self, record_id: str, seconds: float) -> None:
        async def finished() -> bool:
            return not await self.read(unfinished_among, [record_id])

        if seconds:
            await self.dispatcher.wakeups.until(record_id, finished, seconds)

    def mention_loading(self, *records: JobRecord | RunSummary) -> None:
        for record in records if self.settings.workers else ():
            if record.waiting == NO_WORKER:
                record.waiting += " yet: the toolchain is loading"
            if isinstance(record, RunRecord):
                self.mention_loading(*record.jobs)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Service = Annotated[Context, Depends(_context)]


async def chunks(request: Request, limits: Limits, limit: str) -> AsyncIterator[bytes]:
    """Yields a request's body, and refuses it as soon as it is past the named limit."""
    limits.check_size(limit, int(request.headers.get("content-length", 0)))
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        limits.check_size(limit, size)
        yield chunk


async def body_of(request: Request, limits: Limits) -> bytes:
    """The content type is not looked at: `curl -d` calls everything a form."""
    return b"".join([chunk async for chunk in chunks(request, limits, "max_body_bytes")])
