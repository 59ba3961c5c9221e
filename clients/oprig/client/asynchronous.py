"""Implements the HTTP client as coroutines. `Client` is made from it."""

import asyncio
import functools
import hashlib
import math
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, overload
from urllib.parse import quote

import httpx

from oprig import settings
from oprig.capture import capture
from oprig.capture.mapping import Blob, digest_of
from oprig.client.assertions import require_reference, result_of
from oprig.client.labels import ci_labels
from oprig.client.transport import AsyncTransport
from oprig.errors import InvalidRequest, NotFound, OprigError, ServiceError, WaitTimeout
from oprig.job.call import Call
from oprig.job.documents import write_json
from oprig.job.run import Run
from oprig.job.schema import Job
from oprig.protocol.records import (
    FINISHED,
    CallRecord,
    Health,
    JobRecord,
    RunPage,
    RunRecord,
    RunSummary,
    TargetList,
    TargetRecord,
    WorkerList,
    WorkerRecord,
)
from oprig.protocol.result import Result
from oprig.rules.comparison import Comparison
from oprig.spelling import unknown
from oprig.suites.loading import Suite

DEFAULT_SERVER = "http://127.0.0.1:8000"
RETRY_S = 10.0
RESTART_S = 90.0
LONG_POLL_S = 20.0
PROGRESS_POLL_S = 0.5
CANCEL_TIMEOUT_S = 5.0
PAGE = 1000

JobLike = Job | Mapping[str, Any]
RunLike = Suite | Run | Mapping[str, Any] | Sequence[JobLike]
RecordT = TypeVar("RecordT", JobRecord, RunRecord)


class AsyncClient:
    """Connects to an oprig service.

    A request that gets no answer is repeated for `retry_s` seconds. That is safe: each
    submission carries an idempotency key, so it makes one job however often it arrives.
    A wait has more patience, `restart_s`, as a job outlives a restart of the service.
    """

    _blocking: ClassVar[bool] = False

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        retry_s: float = RETRY_S,
        restart_s: float = RESTART_S,
        transport: httpx.BaseTransport | httpx.AsyncBaseTransport | None = None,
    ) -> None:
        __tracebackhide__ = True  # pytest would print the arguments, which hold secrets.
        self._restart_s = restart_s
        self._connect = functools.partial(
            AsyncTransport,
            server or settings.SERVER.given or DEFAULT_SERVER,
            token=token or settings.TOKEN.given,
            transport=transport,
            blocking=self._blocking,
        )
        self._transport = self._connect(timeout_s=120.0, retry_s=retry_s)
        self._cancelling: AsyncTransport | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        for transport in filter(None, (self._transport, self._cancelling)):
            await transport.close()

    async def check(self, /, module: Any, inputs: Any = None, **job_fields: Any) -> Result:
        """Works like `oprig.check`. Capture blocks the event loop, as export is not thread-safe."""
        __tracebackhide__ = True
        job, blobs = capture(module, inputs, **job_fields)
        require_reference(job, blobs)
        return result_of(await self.run_captured(job, blobs))

    async def run_captured(self, job: Job, blobs: Mapping[str, Blob]) -> JobRecord:
        """Sends what `capture` gave, and waits for its verdict. An interruption cancels the job."""
        for data in blobs.values():
            await self.upload(data)
        record = await self.submit(job.model_copy(update={"labels": ci_labels() | job.labels}))
        try:
            return await self._poll(JobRecord, _path("jobs", record), None, LONG_POLL_S, _tell)
        except (KeyboardInterrupt, asyncio.CancelledError):
            await self.abandon(record)
            raise

    async def call(self, job: JobRecord | str, call: Call) -> CallRecord:
        """Runs a finished job's program on new inputs, and waits for the outputs."""
        fetch = functools.partial(self._transport.fetch, CallRecord, retry_s=self._restart_s)
        path, body = _path("jobs", job) + "/calls", call.model_dump_json(exclude_unset=True)
        record = await fetch("POST", path, content=body.encode(), wait=LONG_POLL_S)
        try:
            while record.state not in FINISHED:
                record = await fetch("GET", _path("calls", record.id), wait=LONG_POLL_S)
        except NotFound:
            # The answer was lost on its way, and a call is safe to repeat.
            return await self.call(job, call)
        except (KeyboardInterrupt, asyncio.CancelledError):
            await self.abandon(record.id)
            raise
        return record

    async def submit(self, job: JobLike, *, idempotency_key: str | None = None) -> JobRecord:
        """Queues one job, and returns at once."""
        return await self._post(JobRecord, "/v1/jobs", job, idempotency_key)

    async def submit_run(self, run: RunLike, *, idempotency_key: str | None = None) -> RunRecord:
        """Queues a suite, a run or a list of jobs. The record holds the first page of its jobs."""
        if not isinstance(run, Suite):
            body = {"jobs": list(run)} if isinstance(run, Sequence) else run
            return await self._post(RunRecord, "/v1/runs", body, idempotency_key)
        for data in run.blobs.values():
            await self.upload(data)
        try:
            return await self.submit_run(run.run, idempotency_key=idempotency_key)
        except InvalidRequest as error:
            raise run.explain(error) from None

    async def run(self, job: JobLike, *, timeout_s: float | None = None) -> JobRecord:
        """Submits one job, and waits for its verdict."""
        return await self.wait(await self.submit(job), timeout_s=timeout_s)

    @overload
    async def wait(
        self, record: JobRecord | str, *, timeout_s: float | None = None
    ) -> JobRecord: ...
    @overload
    async def wait(self, record: RunRecord, *, timeout_s: float | None = None) -> RunRecord: ...
    async def wait(
        self, record: JobRecord | RunRecord | str, *, timeout_s: float | None = None
    ) -> JobRecord | RunRecord:
        """Waits until a job or run is done or cancelled. A string is a job's id."""
        if isinstance(record, RunRecord):
            return await self.wait_run(record, timeout_s=timeout_s)
        return await self.wait_job(record, timeout_s=timeout_s)

    async def wait_job(
        self,
        job: JobRecord | str,
        *,
        timeout_s: float | None = None,
        progress: Callable[[JobRecord], None] | None = None,
    ) -> JobRecord:
        """Waits until a job is finished. `progress` is told of it every second or so."""
        interval = PROGRESS_POLL_S if progress else LONG_POLL_S
        return await self._poll(JobRecord, _path("jobs", job), timeout_s, interval, progress)

    async def wait_run(
        self,
        run: RunSummary | str,
        *,
        timeout_s: float | None = None,
        progress: Callable[[RunSummary], None] | None = None,
    ) -> RunRecord:
        """Waits until a run is finished, and returns it with all its jobs."""
        interval = PROGRESS_POLL_S if progress else LONG_POLL_S
        await self._poll(RunRecord, _path("runs", run), timeout_s, interval, progress, limit=0)
        return await _whole_run(self._transport, run, self._restart_s)

    async def get(self, job: JobRecord | str) -> JobRecord:
        return await self._transport.fetch(JobRecord, "GET", _path("jobs", job))

    async def get_run(self, run: RunSummary | str) -> RunRecord:
        """Returns a run as it stands, with all its jobs."""
        return await _whole_run(self._transport, run, None)

    @overload
    async def cancel(self, record: JobRecord | str) -> JobRecord: ...
    @overload
    async def cancel(self, record: RunRecord) -> RunRecord: ...
    async def cancel(self, record: JobRecord | RunRecord | str) -> JobRecord | RunRecord:
        """Cancels what has not finished of a job or run. A string is a job's id."""
        if isinstance(record, RunRecord):
            return await self.cancel_run(record)
        return await self._transport.fetch(JobRecord, "POST", _path("jobs", record) + "/cancel")

    async def cancel_run(self, run: RunSummary | str) -> RunRecord:
        return await self._transport.fetch(RunRecord, "POST", _path("runs", run) + "/cancel")

    async def abandon(self, job: JobRecord | str) -> None:
        """Cancels a job as the caller exits. A service that is away costs seconds, and no error."""
        with suppress(OprigError):
            await self._parting().send("POST", _path("jobs", job) + "/cancel")

    async def abandon_run(self, run: RunSummary | str) -> RunRecord:
        """Cancels a run and returns all its jobs, or raises `Unreachable` within seconds."""
        await self._parting().send("POST", _path("runs", run) + "/cancel")
        return await _whole_run(self._parting(), run, None)

    async def gather(
        self,
        job_ids: Sequence[str],
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> RunRecord:
        """Makes a run of finished jobs that were sent one by one, and returns it with them all."""
        body = {"name": name, "labels": dict(labels or {}), "job_ids": list(job_ids)}
        return await self.get_run(await self._post(RunRecord, "/v1/runs/gather", body, None))

    async def baseline(
        self,
        label: str,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        targets: Iterable[str] = (),
    ) -> RunSummary:
        """Returns the run that `label`, such as `branch=main`, means to a new run like this."""
        query = {key: (labels or {}).get(key) for key in ("commit", "repository")}
        query |= {"label": label, "name": name}
        path = "/v1/runs/baseline"
        return await self._transport.fetch(RunSummary, "GET", path, target=[*{*targets}], **query)

    async def runs(self, labels: Mapping[str, str] | None = None) -> list[RunSummary]:
        """Returns the hundred newest runs that have these labels."""
        label = [f"{name}={value}" for name, value in (labels or {}).items()]
        return (await self._transport.fetch(RunPage, "GET", "/v1/runs", label=label)).runs

    async def compare(self, run: RunSummary | str, base: RunSummary | str) -> Comparison:
        """`base` is a run, or a label such as `branch=main`."""
        path = _path("runs", run) + _path("compare", base).removeprefix("/v1")
        return await self._transport.fetch(Comparison, "GET", path)

    async def upload(self, data: Blob) -> str:
        """Stores a blob, unless the service has it already, and returns its SHA-256."""
        digest = digest_of(data)
        path = _path("blobs", digest)
        if not (await self._transport.send("HEAD", path)).is_success:
            await self._transport.send("PUT", path, content=data)
        return digest

    async def download(self, digest: str) -> bytes:
        data = (await self._transport.send("GET", _path("blobs", digest))).content
        if hashlib.sha256(data).hexdigest() != digest:
            raise ServiceError(f"the blob {digest} arrived damaged")
        return data

    async def artifact(self, job: JobRecord | str, name: str) -> bytes:
        """Returns one of a finished job's artifacts, such as `program.pte` or `output0.npy`."""
        digests = await self._artifact_digests(job)
        if name not in digests:
            raise NotFound(unknown("artifact", name, digests))
        return await self.download(digests[name])

    async def artifacts(
        self, job: JobRecord | str, folder: Path | str | None = None
    ) -> dict[str, bytes]:
        """Returns all of a finished job's artifacts by name, and saves them if given a folder."""
        digests = await self._artifact_digests(job)
        files = {name: await self.download(digest) for name, digest in digests.items()}
        if folder is not None:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for name, data in files.items():
                (Path(folder) / Path(name).name).write_bytes(data)
        return files

    async def targets(self) -> list[TargetRecord]:
        return (await self._transport.fetch(TargetList, "GET", "/v1/targets")).targets

    async def workers(self) -> list[WorkerRecord]:
        return (await self._transport.fetch(WorkerList, "GET", "/v1/workers")).workers

    async def health(self) -> Health:
        return await self._transport.fetch(Health, "GET", "/healthz")

    def _parting(self) -> AsyncTransport:
        """This transport gives up quickly, as a caller that was told to stop may be killed."""
        self._cancelling = self._cancelling or self._connect(timeout_s=CANCEL_TIMEOUT_S, retry_s=0)
        return self._cancelling

    async def _artifact_digests(self, job: JobRecord | str) -> dict[str, str]:
        record = job if isinstance(job, JobRecord) and job.result else await self.get(job)
        if record.result is None:
            raise NotFound(f"job {record.id} is {record.state}, so it has no artifacts")
        return record.result.artifacts

    async def _post(self, model: type[RecordT], path: str, body: Any, key: str | None) -> RecordT:
        headers = {"Content-Type": "application/json", "Idempotency-Key": key or uuid.uuid4().hex}
        return await self._transport.fetch(
            model, "POST", path, content=write_json(body), headers=headers
        )

    async def _poll(
        self,
        model: type[RecordT],
        path: str,
        timeout_s: float | None,
        interval_s: float,
        progress: Callable[[RecordT], None] | None,
        **query: int,
    ) -> RecordT:
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            left = max(0.0, deadline - time.monotonic())
            wait, retry_s = round(min(interval_s, left), 3), min(self._restart_s, left)
            record = await self._transport.fetch(
                model, "GET", path, retry_s=retry_s, wait=wait, **query
            )
            if progress:
                progress(record)
            if record.state in FINISHED:
                return record
            if time.monotonic() >= deadline:
                why = f": {news}" if (news := record.waiting or record.progress) else ""
                raise WaitTimeout(f"{record.id} is still {record.state} after {timeout_s} s{why}")


async def _whole_run(
    transport: AsyncTransport, run: RunSummary | str, retry_s: float | None
) -> RunRecord:
    path, jobs, cursor = _path("runs", run), [], None
    while True:
        page = await transport.fetch(
            RunRecord, "GET", path, retry_s=retry_s, limit=PAGE, cursor=cursor
        )
        jobs += page.jobs
        if not (cursor := page.next_cursor):
            return page.model_copy(update={"jobs": jobs})


def _tell(record: JobRecord) -> None:
    """A check of a large data set must not look like a hang."""
    if record.progress:
        print(f"oprig: {record.name}: {record.progress}", file=sys.stderr, flush=True)


def _path(kind: str, record: JobRecord | RunSummary | str) -> str:
    return f"/v1/{kind}/{quote(record if isinstance(record, str) else record.id, safe='')}"
