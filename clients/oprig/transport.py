"""HTTP with retries, and the one place where its failures become oprig's errors."""

import time
from collections.abc import Mapping
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from oprig.errors import STATUS_CODES, InvalidRequest, Problem, ServiceError, Unreachable

ModelT = TypeVar("ModelT", bound=BaseModel)

ERRORS = {status: error for error, status in STATUS_CODES.items()}
PASSING_FAULTS = (429, 502, 503, 504)
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Transport:
    """Every request sent through this must be safe to repeat."""

    def __init__(
        self,
        server: str,
        *,
        token: str | None,
        timeout_s: float,
        retry_s: float,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        try:
            url = httpx.URL(server if "://" in server else f"http://{server}")
        except httpx.InvalidURL as error:
            raise InvalidRequest.at(("server",), str(error)) from None
        if url.scheme not in ("http", "https") or not url.host:
            raise InvalidRequest.at(("server",), f"{server!r} is not an http or https URL")
        self.server = str(url).rstrip("/")
        self._retry_s = retry_s
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=timeout_s,
            transport=transport,
            # A company's HTTP_PROXY cannot reach this machine's loopback.
            trust_env=url.host not in LOOPBACK,
        )

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> httpx.Response:
        params = {name: value for name, value in query.items() if value is not None}
        give_up_at, pause = None, 0.05
        while True:
            try:
                response = self._http.request(
                    method, path, content=content, headers=headers, params=params
                )
            except httpx.TransportError as error:
                fault = str(error) or type(error).__name__
            else:
                if response.status_code not in PASSING_FAULTS:
                    return _checked(response)
                fault = f"HTTP {response.status_code}"
            give_up_at = give_up_at or time.monotonic() + self._retry_s
            if time.monotonic() + pause > give_up_at:
                raise Unreachable(f"no answer from {self.server}: {fault}")
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def fetch(self, model: type[ModelT], method: str, path: str, **options: Any) -> ModelT:
        response = self.send(method, path, **options)
        try:
            return model.model_validate_json(response.content)
        except ValidationError as error:
            raise ServiceError(f"{response.url} did not answer as oprig does") from error


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        body = response.json()
        detail = str(body["detail"])
        problems = [Problem(tuple(p["location"]), p["message"]) for p in body["problems"]]
    except (ValueError, KeyError, TypeError):
        raise ServiceError(f"HTTP {response.status_code} from {response.url}") from None
    error = ERRORS.get(response.status_code, ServiceError)
    if error is InvalidRequest:
        raise InvalidRequest(problems)
    raise error(detail)
