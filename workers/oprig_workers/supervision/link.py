"""The service, as a worker sees it."""

import hashlib

from oprig.assignment import CLAIM_WAIT_S, Assignment, Claim, Registration
from oprig.result import Result
from oprig.transport import Transport


class Link:
    def __init__(self, url: str, worker: str, secret: str) -> None:
        self._http = Transport(url, token=secret, timeout_s=CLAIM_WAIT_S + 110, retry_s=30)
        self._path = f"/v1/workers/{worker}"

    def register(self, registration: Registration) -> None:
        self._http.send("PUT", self._path, content=registration.model_dump_json().encode())

    def claim(self) -> Assignment | None:
        return self._http.fetch(Claim, "POST", f"{self._path}/claim").assignment

    def heartbeat(self, assignment: Assignment) -> None:
        """Raises `Conflict` once the attempt is cancelled or superseded."""
        self._http.send("POST", f"{self._attempt(assignment)}/heartbeat")

    def report(self, assignment: Assignment, result: Result) -> None:
        body = result.model_dump_json().encode()
        self._http.send("PUT", f"{self._attempt(assignment)}/result", content=body)

    def download(self, digest: str) -> bytes:
        return self._http.send("GET", f"/v1/blobs/{digest}").content

    def upload(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self._http.send("PUT", f"/v1/blobs/{digest}", content=data)
        return digest

    def _attempt(self, assignment: Assignment) -> str:
        return f"{self._path}/attempts/{assignment.job_id}/{assignment.attempt}"
