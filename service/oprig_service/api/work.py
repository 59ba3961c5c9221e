"""The routes that workers call. Each is safe to repeat."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError

from oprig.errors import Forbidden, InvalidRequest, NotFound
from oprig.job.fields import Count, problems_of
from oprig.job.limits import Limits
from oprig.protocol import release
from oprig.protocol.assignment import (
    CLAIM_WAIT_S,
    KEY_HEADER,
    Assignment,
    Claim,
    Parcel,
    Registration,
)
from oprig.protocol.records import SampleProgress
from oprig.protocol.result import Result
from oprig_service.api.access import OWN_WORKER, Calling, may
from oprig_service.api.context import Service, body_of
from oprig_service.store.progress import Held
from oprig_service.store.roster import Identity
from oprig_service.store.tables import key_of
from oprig_service.wakeups import QUEUE

ModelT = TypeVar("ModelT", bound=BaseModel)

log = logging.getLogger("oprig")


async def _identity(
    worker: Annotated[str, Path(pattern=r"^[\w.-]{1,100}$")],
    caller: Calling,
    key: Annotated[str, Header(alias=KEY_HEADER)],
) -> Identity:
    """Many workers share one token, so each also has a key that it made up."""
    return Identity(worker, key_of(caller.name, key), local=caller is OWN_WORKER)


Who = Annotated[Identity, Depends(_identity)]


async def _same_protocol(request: Request, who: Who, service: Service) -> None:
    """Of the refusals that the first release knows, only `Forbidden` makes its worker stop."""
    theirs = release.Protocol.parse(request.headers.get(release.HEADER))
    if reason := release.misfit(worker=theirs, service=release.own_protocol()):
        log.warning("%s is refused: %s", who.id, reason)
        # It may have joined, and taken a job, before the service was upgraded.
        with suppress(NotFound):
            await run_in_threadpool(service.dispatcher.leave, who, reason)
        raise Forbidden(reason)


router = APIRouter(
    prefix="/v1/workers/{worker}",
    dependencies=[may("work"), Depends(_same_protocol)],
    include_in_schema=False,
)


def _body(model: type[ModelT]) -> Callable[[Request], Awaitable[ModelT]]:
    """FastAPI would read a declared body, of any size, before it knew the caller."""

    async def read(request: Request) -> ModelT:
        try:
            # The default limit: one that is set low for users must not refuse a result.
            return model.model_validate_json(await body_of(request, Limits()))
        except ValidationError as error:
            raise InvalidRequest(problems_of(error.errors())) from None

    return read


@router.get("/protocol")
async def protocol() -> str:
    """A worker asks this first. The first release lacks it, and would take any worker."""
    return str(release.own_protocol())


@router.put("")
def register(
    who: Who, service: Service, registration: Annotated[Registration, Depends(_body(Registration))]
) -> None:
    service.dispatcher.register(who, registration)


@router.delete("")
def leave(who: Who, service: Service) -> None:
    service.dispatcher.leave(who)


@router.post("/claim")
async def claim(
    request: Request,
    who: Who,
    service: Service,
    wait: Annotated[float, Query(ge=0, le=CLAIM_WAIT_S)] = 0,
    stay: bool = False,
) -> Claim:
    async def next_job() -> Assignment | None:
        # A job that is given to a dead worker loses one of its three attempts.
        if wait and await request.is_disconnected():
            return None
        return await run_in_threadpool(service.dispatcher.claim, who, stay)

    return Claim(assignment=await service.dispatcher.wakeups.until(QUEUE, next_job, wait))


@router.post("/heartbeat")
def heartbeat(
    who: Who,
    service: Service,
    job_id: str | None = None,
    attempt: int = 0,
    samples_done: Count = 0,
    samples: Count = 0,
) -> None:
    progress = SampleProgress(samples_done=samples_done, samples=samples) if samples else None
    service.dispatcher.heartbeat(who, Held(job_id, attempt, who.id) if job_id else None, progress)


@router.post("/blobs")
def store(service: Service, parcel: Annotated[Parcel, Depends(_body(Parcel))]) -> None:
    for data in parcel.blobs:
        service.limits.check_size("max_blob_bytes", len(data))
        service.blobs.put(data)


@router.put("/attempts/{job_id}/{number}/result")
def report(
    who: Who,
    job_id: str,
    number: int,
    service: Service,
    result: Annotated[Result, Depends(_body(Result))],
) -> None:
    service.dispatcher.report(who, Held(job_id, number, who.id), result)
