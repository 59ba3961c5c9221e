"""Implements the HTTP client for code that is not async."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

import httpx

from oprig.client.asynchronous import RESTART_S, RETRY_S, AsyncClient, JobLike
from oprig.client.transport import finish
from oprig.protocol.records import JobRecord, RunRecord

__all__ = ["Client", "JobLike"]

P = ParamSpec("P")
T = TypeVar("T")


class _NeverSuspends(AsyncClient):
    _blocking = True


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True
        return finish(method(self._inner, *args, **kwargs))

    return call


class Client:
    """Connects to an oprig service. It is `AsyncClient`, with each method run to its end."""

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        retry_s: float = RETRY_S,
        restart_s: float = RESTART_S,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        __tracebackhide__ = True  # pytest would print the arguments, which hold secrets.
        self._inner = _NeverSuspends(
            server, token=token, retry_s=retry_s, restart_s=restart_s, transport=transport
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    check = _blocking(AsyncClient.check)
    run_captured = _blocking(AsyncClient.run_captured)
    call = _blocking(AsyncClient.call)
    submit = _blocking(AsyncClient.submit)
    submit_run = _blocking(AsyncClient.submit_run)
    run = _blocking(AsyncClient.run)
    wait_job = _blocking(AsyncClient.wait_job)
    wait_run = _blocking(AsyncClient.wait_run)
    get = _blocking(AsyncClient.get)
    get_run = _blocking(AsyncClient.get_run)
    cancel_run = _blocking(AsyncClient.cancel_run)
    abandon = _blocking(AsyncClient.abandon)
    abandon_run = _blocking(AsyncClient.abandon_run)
    gather = _blocking(AsyncClient.gather)
    baseline = _blocking(AsyncClient.baseline)
    runs = _blocking(AsyncClient.runs)
    compare = _blocking(AsyncClient.compare)
    upload = _blocking(AsyncClient.upload)
    download = _blocking(AsyncClient.download)
    artifact = _blocking(AsyncClient.artifact)
    artifacts = _blocking(AsyncClient.artifacts)
    targets = _blocking(AsyncClient.targets)
    workers = _blocking(AsyncClient.workers)
    health = _blocking(AsyncClient.health)

    # Overloads do not carry through `_blocking`.
    @overload
    def wait(self, record: JobRecord | str, *, timeout_s: float | None = None) -> JobRecord: ...
    @overload
    def wait(self, record: RunRecord, *, timeout_s: float | None = None) -> RunRecord: ...
    def wait(self, record: Any, *, timeout_s: float | None = None) -> Any:
        """Waits until a job or run is done or cancelled. A string is a job's id."""
        return finish(self._inner.wait(record, timeout_s=timeout_s))

    @overload
    def cancel(self, record: JobRecord | str) -> JobRecord: ...
    @overload
    def cancel(self, record: RunRecord) -> RunRecord: ...
    def cancel(self, record: Any) -> Any:
        """Cancels what has not finished of a job or run. A string is a job's id."""
        return finish(self._inner.cancel(record))
