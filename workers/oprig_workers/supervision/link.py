"""Calls the service for a worker. The service may be away for any length of time."""

import hashlib
import logging
import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_fixed,
)

from oprig.client.transport import AsyncTransport, finish
from oprig.errors import Forbidden, NoSpace, NotFound, OprigError, ServiceError, Unreachable
from oprig.protocol import release
from oprig.protocol.assignment import (
    KEY_HEADER,
    Assignment,
    Claim,
    Handover,
    Registration,
    SharesDone,
    SharesWanted,
    SmallBlobs,
)
from oprig.protocol.records import JobProgress
from oprig.protocol.result import Result

RETRY_PAUSE_S = 1.0
# A service that is there, and fails again and again at one job's request, will go on doing so.
FAILURES = 5

log = logging.getLogger("oprig")


class ServiceLink:
    def __init__(
        self, url: str, worker: str, token: str | None, alive_file: Path | None = None
    ) -> None:
        self.answered_at = 0.0
        """The service last heard from this worker then, on the monotonic clock."""
        self._alive_file = alive_file
        self._http = AsyncTransport(url, token=token, timeout_s=60, retry_s=0, blocking=True)
        self._path = f"/v1/workers/{worker}"
        self._headers = {
            KEY_HEADER: secrets.token_hex(16),
            release.HEADER: str(release.own_protocol()),
        }

    def greet(self) -> None:
        """Raises `Forbidden` unless the service speaks this worker's protocol."""
        try:
            self._send("GET", f"{self._path}/protocol")
        except NotFound:
            reason = release.misfit(worker=release.own_protocol(), service=release.Protocol(1))
            raise Forbidden(reason) from None

    def register(self, registration: Registration) -> None:
        _retrying(retry=retry_if_exception_type((Unreachable, ServiceError)))(self.greet)
        self._insist("PUT", self._path, content=registration.model_dump_json().encode())

    def leave(self) -> None:
        # If this is lost, the lease runs out.
        with suppress(OprigError):
            self._send("DELETE", self._path)

    def claim(self, wait_s: float, stay: bool) -> Assignment | None:
        """Raises `NotFound` if the service has given this worker up."""
        answer = self._insist("POST", f"{self._path}/claim", wait=wait_s, stay=stay)
        return Claim.model_validate_json(answer.content).assignment

    def heartbeat(self, assignment: Assignment | None, progress: JobProgress | None = None) -> None:
        """Raises `Conflict` or `NotFound` once the attempt is cancelled or superseded."""
        which = {"job_id": assignment.job_id, "attempt": assignment.attempt} if assignment else {}
        self._send("POST", f"{self._path}/heartbeat", **which, **dict(progress or ()))
        self._note_answer()

    def report(self, assignment: Assignment, result: Result) -> None:
        path = f"{self._attempt_path(assignment)}/result"
        self._insist_for_job("PUT", path, content=result.model_dump_json().encode())

    def exchange(self, handover: Handover, stay: bool) -> Claim:
        content = handover.model_dump_json().encode()
        path = f"{self._path}/exchange"
        answer = self._insist("POST", path, (Unreachable,), content=content, stay=stay)
        self._note_answer()
        return Claim.model_validate_json(answer.content)

    def share(self, assignment: Assignment, wanted: SharesWanted) -> SharesDone:
        path = f"{self._attempt_path(assignment)}/shares"
        answer = self._send("PUT", path, content=wanted.model_dump_json().encode())
        return SharesDone.model_validate_json(answer.content)

    def small_blobs(self, assignment: Assignment) -> dict[str, bytes]:
        path = f"{self._attempt_path(assignment)}/blobs"
        blobs = SmallBlobs.model_validate_json(self._insist_for_job("GET", path).content).blobs
        return {hashlib.sha256(data).hexdigest(): data for data in blobs}

    def _attempt_path(self, assignment: Assignment) -> str:
        return f"{self._path}/attempts/{assignment.job_id}/{assignment.attempt}"

    def download(self, digest: str) -> bytes:
        data = self._insist_for_job("GET", f"/v1/blobs/{digest}").content
        if hashlib.sha256(data).hexdigest() != digest:
            raise ServiceError(f"the blob {digest} arrived damaged")
        return data

    def upload(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self._insist("PUT", f"/v1/blobs/{digest}", content=data, passing=(Unreachable,))
        return digest

    def _note_answer(self) -> None:
        self.answered_at = time.monotonic()
        if self._alive_file:
            with suppress(OSError):
                self._alive_file.touch()

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return finish(self._http.send(method, path, headers=self._headers, **options))

    def _insist(
        self,
        method: str,
        path: str,
        passing: tuple[type[OprigError], ...] = (Unreachable, NoSpace, ServiceError),
        **options: Any,
    ) -> httpx.Response:
        retrying = _retrying(retry=retry_if_exception_type(passing))
        return retrying(self._send, method, path, **options)

    def _insist_for_job(self, method: str, path: str, **options: Any) -> httpx.Response:
        retrying = _retrying(
            retry=retry_if_exception_type(ServiceError), stop=stop_after_attempt(FAILURES)
        )
        return retrying(self._insist, method, path, (Unreachable, NoSpace), **options)


def _warn_once(state: RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        log.warning("%s; trying again until it works", state.outcome.exception())


_retrying = partial(Retrying, wait=wait_fixed(RETRY_PAUSE_S), before_sleep=_warn_once, reraise=True)
