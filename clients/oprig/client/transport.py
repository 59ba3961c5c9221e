"""Sends HTTP requests with retries. Only here do their failures become oprig's errors."""

import asyncio
import mmap
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from typing import Any, NamedTuple, TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_exponential

from oprig.capture.mapping import Blob, pieces
from oprig.client.credentials import HIDDEN, hide_tokens, read_server, read_token
from oprig.client.local import end_of_private
from oprig.errors import STATUS_CODES, InvalidRequest, Problem, ServiceError, Unreachable

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)

ERRORS = {status: error for error, status in STATUS_CODES.items()}
PASSING_FAULTS = (429, 502, 503, 504)
UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
BACKOFF = wait_exponential(multiplier=0.05, max=1)
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Io(NamedTuple):
    request: Callable[..., Awaitable[Any]]
    sleep: Callable[[float], Awaitable[Any]]
    close: Callable[[], Awaitable[Any]]
    stream: Callable[[Blob], Any]


class AsyncTransport:
    """Every request sent through this must be safe to repeat.

    With `blocking`, its coroutines block instead of suspending, so `finish` can run them.
    """

    def __init__(
        self,
        server: str,
        *,
        token: str | None,
        timeout_s: float,
        retry_s: float,
        transport: httpx.BaseTransport | httpx.AsyncBaseTransport | None = None,
        blocking: bool = False,
    ) -> None:
        __tracebackhide__ = True
        url, login = read_server(server)
        self._token = token = read_token(token)
        self.server = hide_tokens(str(url).rstrip("/"))
        self._retry_s = retry_s
        settings: dict[str, Any] = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {token}"} if token else {},
            "auth": login,
            "verify": _authorities(url),
            "timeout": timeout_s,
            "transport": transport,
            # Each waiting job holds a connection, and must not keep the next from being sent.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # A company's HTTP_PROXY cannot reach this machine's loopback.
            "trust_env": url.host not in LOOPBACK,
        }
        if blocking:
            http = httpx.Client(**settings)
            request, close = _as_coroutine(http.request), _as_coroutine(http.close)
            self._io = _Io(request, _as_coroutine(time.sleep), close, pieces)
        else:
            async_http = httpx.AsyncClient(**settings)
            self._io = _Io(async_http.request, asyncio.sleep, async_http.aclose, _async_pieces)

    async def close(self) -> None:
        await self._io.close()

    async def send(
        self,
        method: str,
        path: str,
        *,
        content: Blob | None = None,
        headers: Mapping[str, str] | None = None,
        retry_s: float | None = None,
        **query: Any,
    ) -> httpx.Response:
        params = {name: value for name, value in query.items() if value is not None}
        patience = self._retry_s if retry_s is None else retry_s

        async def attempt() -> httpx.Response:
            request: dict[str, Any] = {"content": content, "headers": headers, "params": params}
            if isinstance(content, mmap.mmap):
                length = {**(headers or {}), "Content-Length": str(len(content))}
                request |= {"content": self._io.stream(content), "headers": length}
            return await self._send_once(method, path, **request)

        # Patience counts from the first fault, as a long poll may have taken longer than it.
        try:
            return await attempt()
        except Unreachable as fault:
            if patience <= 0 or not _may_pass(fault):
                raise
        retrying = AsyncRetrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_delay(patience),
            wait=lambda state: min(BACKOFF(state), patience - (state.seconds_since_start or 0)),
            sleep=self._io.sleep,
            reraise=True,
        )
        return await retrying(attempt)

    async def _send_once(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            response: httpx.Response = await self._io.request(method, path, **request)
        except httpx.TransportError as error:
            fault = str(error) or type(error).__name__
            if UNTRUSTED in fault:
                fault += "; if a private authority signed it, name that in SSL_CERT_FILE"
        else:
            if response.status_code not in PASSING_FAULTS:
                # The refusal of a HEAD has no body to explain it.
                return response if method == "HEAD" else _checked(response)
            # A gateway's page may repeat the request's headers.
            page = response.text.replace(self._token, HIDDEN) if self._token else response.text
            fault = f"HTTP {response.status_code} {page[:200]}".strip()
        if ending := end_of_private(self.server):
            # Nothing will start it again.
            raise ServiceError(ending)
        raise Unreachable(f"no answer from {self.server}: {fault}")

    async def fetch(self, model: type[ModelT], method: str, path: str, **options: Any) -> ModelT:
        response = await self.send(method, path, **options)
        try:
            return model.model_validate_json(response.content)
        except ValidationError as error:
            raise ServiceError(f"{response.url} did not answer as oprig does") from error


async def _async_pieces(blob: Blob) -> AsyncIterator[bytes]:
    for piece in pieces(blob):
        yield piece


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, Unreachable) and UNTRUSTED not in str(error)


def _authorities(url: httpx.URL) -> ssl.SSLContext:
    """Chooses the certificates to trust. httpx ignores SSL_CERT_FILE when it ignores proxies."""
    if url.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return httpx.create_ssl_context(trust_env=True)
    except OSError as error:
        message = f"expected a file of PEM certificates: {error.strerror}"
        raise InvalidRequest.at(("SSL_CERT_FILE",), message) from None


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends. That takes no event loop, and disturbs none."""
    __tracebackhide__ = True
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError(f"{coroutine} waits for an event loop")


def _as_coroutine(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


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
