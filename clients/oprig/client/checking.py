"""`oprig.check` gets a model's verdict in one call, and `oprig.compile` a device to call."""

import atexit
import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from oprig import settings
from oprig.capture import capture_with_signature
from oprig.client.blocking import Client
from oprig.client.device import Device
from oprig.client.local import end_of_private, local_service
from oprig.errors import InvalidRequest
from oprig.job.programs import format_of
from oprig.protocol.result import Result

_lock = threading.Lock()
_private: dict[int, str] = {}
_clients: dict[tuple[int, str, str | None], Client] = {}


def check(
    module: Any,
    inputs: Any = None,
    *,
    client: Client | None = None,
    server: str | None = None,
    **job_fields: Any,
) -> Result:
    """Compiles `module` for a target, runs it on `inputs`, and compares it with PyTorch.

    Takes what `oprig.capture.capture` takes: `target`, `quantize` and each other field of a job
    are keywords, as are a data set's `samples`, `classes`, `metric`, `ordered` and `feedback`.

    With no `client`, `server` or `OPRIG_SERVER`, it uses a private service that lasts as long
    as this process.

    Raises `CheckFailed` for a failure, `NoVerdict` if the job could not be judged, and
    `CaptureError` if there is no job to send.
    """
    __tracebackhide__ = True
    return client_for(client, server, tflite=_is_tflite(module)).check(module, inputs, **job_fields)


def compile(
    module: Any,
    inputs: Any = None,
    *,
    client: Client | None = None,
    server: str | None = None,
    **job_fields: Any,
) -> Device:
    """Checks `module` as `check` does, and returns a `Device`, which is called like the module."""
    __tracebackhide__ = True
    (job, blobs), signature = capture_with_signature(module, inputs, job_fields)
    if job.runner == "none":
        raise InvalidRequest.at(("runner",), "`none` runs nothing, so it gives no device to call")
    client = client_for(client, server, tflite=job.is_tflite)
    return Device(client, client.run_captured(job, blobs), signature())


def _is_tflite(module: Any) -> bool:
    """This is only a hint. The service starts before the model is read."""
    if isinstance(module, bytes):
        return format_of(module) == "tflite"
    return isinstance(module, str | os.PathLike) and Path(module).suffix.lower() == ".tflite"


def client_for(client: Client | None, server: str | None, *, tflite: bool = False) -> Client:
    """Clients are shared, as making one takes longer than all the requests of a small check."""
    __tracebackhide__ = True
    if client and server:
        raise TypeError("give a client or a server, not both")
    if client:
        return client
    with _lock:
        url = server or settings.SERVER.given or _private_service(tflite=tflite)
        # A forked child must not share its parent's connections.
        key = os.getpid(), url, settings.TOKEN.given
        if key not in _clients:
            _clients[key] = Client(url)
            atexit.register(_clients[key].close)
        return _clients[key]


def _private_service(*, tflite: bool) -> str:
    process = os.getpid()
    if process not in _private or end_of_private(_private[process]):
        stack = ExitStack()
        # Checks come one at a time, and each worker holds a toolchain of its own.
        workers = None if settings.WORKERS.given else 1
        _private[process] = stack.enter_context(local_service(workers=workers, tflite=tflite))
        atexit.register(lambda: stack.close() if os.getpid() == process else None)
    return _private[process]
