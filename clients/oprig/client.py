"""The HTTP client."""

import hashlib
import math
import os
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, overload
from urllib.parse import quote

import httpx

from oprig.documents import write_json
from oprig.errors import InvalidRequest, NotFound, ServiceError, WaitTimeout
from oprig.job import Job
from oprig.records import (
    FINISHED,
    Health,
    JobRecord,
    RunRecord,
    RunSummary,
    TargetList,
    TargetRecord,
    WorkerList,
    WorkerRecord,
)
from oprig.run import Run
from oprig.spelling import unknown
from oprig.suite import Suite
from oprig.transport import Transport

DEFAULT_SERVER = "http://127.0.0.1:8000"
LONG_POLL_S = 20.0
PROGRESS_POLL_S = 0.5
PAGE = 1000

JobLike = Job | Mapping[str, Any]
RunLike = Suite | Run | Mapping[str, Any] | Sequence[JobLike]
RecordT = TypeVar("RecordT", JobRecord, RunRecord)


class Client:
    """A connection to an oprig service.

    A request that gets no answer is repeated for `retry_s` seconds. That is safe: each
    submission carries an idempotency key, so it makes one job however often it arrives.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        retry_s: float = 10.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._transport = Transport(
            server or os.environ.get("OPRIG_SERVER") or DEFAULT_SERVER,
            token=token or os.environ.get("OPRIG_TOKEN"),
            timeout_s=120.0,
            retry_s=retry_s,
            transport=transport,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(self, job: JobLike, *, idempotency_key: str | None = None) -> JobRecord:
        """Queue one job, and return at once."""
        return self._post(JobRecord, "/v1/jobs", job, idempotency_key)

    def submit_run(self, run: RunLike, *, idempotency_key: str | None = None) -> RunRecord:
        """Queue a suite, a run or a list of jobs. The record holds the first page of its jobs."""
        if not isinstance(run, Suite):
            body = {"jobs": list(run)} if isinstance(run, Sequence) else run
            return self._post(RunRecord, "/v1/runs", body, idempotency_key)
        for data in run.blobs.values():
            self.upload(data)
        try:
            return self.submit_run(run.run, idempotency_key=idempotency_key)
        except InvalidRequest as error:
            raise run.explain(error) from None

    def run(self, job: JobLike, *, timeout_s: float | None = None) -> JobRecord:
        """Submit one job, and wait for its verdict."""
        return self.wait(self.submit(job), timeout_s=timeout_s)

    @overload
    def wait(self, record: JobRecord | str, *, timeout_s: float | None = None) -> JobRecord: ...
    @overload
    def wait(self, record: RunRecord, *, timeout_s: float | None = None) -> RunRecord: ...
    def wait(
        self, record: JobRecord | RunRecord | str, *, timeout_s: float | None = None
    ) -> JobRecord | RunRecord:
        """Wait until a job or run is done or cancelled. A string is a job's id."""
        if isinstance(record, RunRecord):
            return self.wait_run(record, timeout_s=timeout_s)
        return self._poll(JobRecord, _path("jobs", record), timeout_s, LONG_POLL_S, None)

    def wait_run(
        self,
        run: RunSummary | str,
        *,
        timeout_s: float | None = None,
        progress: Callable[[RunSummary], None] | None = None,
    ) -> RunRecord:
        """Wait until a run is finished, and give it with all its jobs."""
        interval = PROGRESS_POLL_S if progress else LONG_POLL_S
        self._poll(RunRecord, _path("runs", run), timeout_s, interval, progress, limit=0)
        return self.get_run(run)

    def get(self, job: JobRecord | str) -> JobRecord:
        return self._transport.fetch(JobRecord, "GET", _path("jobs", job))

    def get_run(self, run: RunSummary | str) -> RunRecord:
        """Give a run as it stands, with all its jobs."""
        path = _path("runs", run)
        page = self._transport.fetch(RunRecord, "GET", path, limit=PAGE)
        jobs = list(page.jobs)
        while page.next_cursor:
            page = self._transport.fetch(
                RunRecord, "GET", path, limit=PAGE, cursor=page.next_cursor
            )
            jobs += page.jobs
        return page.model_copy(update={"jobs": jobs})

    @overload
    def cancel(self, record: JobRecord | str) -> JobRecord: ...
    @overload
    def cancel(self, record: RunRecord) -> RunRecord: ...
    def cancel(self, record: JobRecord | RunRecord | str) -> JobRecord | RunRecord:
        """Cancel what has not finished of a job or run. A string is a job's id."""
        if isinstance(record, RunRecord):
            return self.cancel_run(record)
        return self._transport.fetch(JobRecord, "POST", _path("jobs", record) + "/cancel")

    def cancel_run(self, run: RunSummary | str) -> RunRecord:
        return self._transport.fetch(RunRecord, "POST", _path("runs", run) + "/cancel")

    def upload(self, data: bytes) -> str:
        """Store a blob, and give its SHA-256."""
        digest = hashlib.sha256(data).hexdigest()
        self._transport.send("PUT", _path("blobs", digest), content=data)
        return digest

    def download(self, digest: str) -> bytes:
        data = self._transport.send("GET", _path("blobs", digest)).content
        if hashlib.sha256(data).hexdigest() != digest:
            raise ServiceError(f"the blob {digest} arrived damaged")
        return data

    def artifact(self, job: JobRecord | str, name: str) -> bytes:
        """Give one of a finished job's artifacts, such as `program.pte` or `output0.npy`."""
        digests = self._artifact_digests(job)
        if name not in digests:
            raise NotFound(unknown("artifact", name, digests))
        return self.download(digests[name])

    def artifacts(self, job: JobRecord | str, folder: Path | str | None = None) -> dict[str, bytes]:
        """Give all of a finished job's artifacts by name, and save them if given a folder."""
        files = {name: self.download(sha) for name, sha in self._artifact_digests(job).items()}
        if folder is not None:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for name, data in files.items():
                (Path(folder) / Path(name).name).write_bytes(data)
        return files

    def targets(self) -> list[TargetRecord]:
        return self._transport.fetch(TargetList, "GET", "/v1/targets").targets

    def workers(self) -> list[WorkerRecord]:
        return self._transport.fetch(WorkerList, "GET", "/v1/workers").workers

    def health(self) -> Health:
        return self._transport.fetch(Health, "GET", "/healthz")

    def _artifact_digests(self, job: JobRecord | str) -> dict[str, str]:
        record = job if isinstance(job, JobRecord) and job.result else self.get(job)
        if record.result is None:
            raise NotFound(f"job {record.id} is {record.state}, so it has no artifacts")
        return record.result.artifacts

    def _post(self, model: type[RecordT], path: str, body: Any, key: str | None) -> RecordT:
        headers = {"Content-Type": "application/json", "Idempotency-Key": key or uuid.uuid4().hex}
        return self._transport.fetch(model, "POST", path, content=write_json(body), headers=headers)

    def _poll(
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
            wait = round(max(0.0, min(interval_s, deadline - time.monotonic())), 3)
            record = self._transport.fetch(model, "GET", path, wait=wait, **query)
            if progress:
                progress(record)
            if record.state in FINISHED:
                return record
            if time.monotonic() >= deadline:
                why = f": {record.waiting}" if record.waiting else ""
                raise WaitTimeout(f"{record.id} is still {record.state} after {timeout_s} s{why}")


def _path(kind: str, record: JobRecord | RunSummary | str) -> str:
    return f"/v1/{kind}/{quote(record if isinstance(record, str) else record.id, safe='')}"
