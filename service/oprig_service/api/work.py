"""Workers call these routes. Each is safe to repeat.

One process serves a hundred workers, and FastAPI's dependencies would take more of it than their
jobs do. So each route takes the bare request.
"""

import logging
import re
from contextlib import suppress
from typing import Annotated, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, ValidationError

from oprig.errors import Forbidden, InvalidRequest, NotFound
from oprig.job.fields import Count, problems_of
from oprig.job.limits import Limits
from oprig.protocol import release
from oprig.protocol.assignment import (
    CLAIM_WAIT_S,
    KEY_HEADER,
    Assignment,
    Claim,
    Handover,
    Registration,
    SharesWanted,
    SmallBlobs,
)
from oprig.protocol.records import JobProgress
from oprig.protocol.result import Result
from oprig_service.api.access import OWN_WORKER, caller_of
from oprig_service.api.context import Context, body_of
from oprig_service.api.handover import check_result
from oprig_service.store.job_states import OpenAttempt
from oprig_service.store.live_workers import Identity
from oprig_service.store.tables import key_of
from oprig_service.wakeups import QUEUE

ModelT = TypeVar("ModelT", bound=BaseModel)

WORKER = re.compile(r"[\w.-]{1,100}")
# The default limits: one that is set low for users must not refuse a result.
BODY_LIMITS = Limits()

log = logging.getLogger("oprig")
router = APIRouter(prefix="/v1/workers/{worker}", include_in_schema=False)


class _Query(BaseModel):
    """Holds what any of the routes has in its path or its query."""

    wait: Annotated[float, Field(ge=0, le=CLAIM_WAIT_S)] = 0
    stay: bool = False
    job_id: str = ""
    attempt: Annotated[int, Field(ge=0, lt=2**31)] = 0
    stage: Annotated[str, Field(pattern=r"^[a-z_]{0,40}$")] = ""
    samples_done: Count = 0
    samples: Count = 0
    tries: Count = 0


async def _admit(request: Request) -> tuple[Context, Identity, _Query]:
    """Many workers share one token, so each also has a key that it made up."""
    service: Context = request.app.state.context
    caller = await caller_of(request, service)
    caller.require("work")
    name, key = request.path_params["worker"], request.headers.get(KEY_HEADER)
    if not (key and WORKER.fullmatch(name)):
        raise InvalidRequest.at((), f"a worker needs a plain name, and the header {KEY_HEADER}")
    who = Identity(name, key_of(caller.name, key), local=caller is OWN_WORKER)
    theirs = release.Protocol.parse(request.headers.get(release.HEADER))
    if reason := release.misfit(worker=theirs, service=release.own_protocol()):
        log.warning("%s is refused: %s", who.id, reason)
        # It may have joined, and taken a job, before the service was upgraded.
        with suppress(NotFound):
            await run_in_threadpool(service.dispatcher.leave, who, reason)
        # Of the refusals that the first release knows, only this one makes its worker stop.
        raise Forbidden(reason)
    try:
        return service, who, _Query.model_validate({**request.query_params, **request.path_params})
    except ValidationError as error:
        raise InvalidRequest(problems_of(error.errors())) from None


async def _body(request: Request, model: type[ModelT]) -> ModelT:
    try:
        return model.model_validate_json(await body_of(request, BODY_LIMITS))
    except ValidationError as error:
        raise InvalidRequest(problems_of(error.errors())) from None


def _answer(answer: BaseModel) -> Response:
    return Response(answer.model_dump_json(), media_type="application/json")


@router.post("/exchange")
async def exchange(request: Request) -> Response:
    """Stores a job's artifacts and its result, and returns the next job if there is one."""
    service, who, query = await _admit(request)
    done = await _body(request, Handover)

    def take_over() -> Claim:
        for data in done.blobs:
            service.limits.check_size("max_blob_bytes", len(data))
            service.blobs.put(data)
        check_result(done.result, service.blobs)
        attempt = OpenAttempt(done.job_id, done.attempt, who.id)
        return service.dispatcher.exchange(who, attempt, done.result, query.stay)

    return _answer(await run_in_threadpool(take_over))


@router.post("/heartbeat")
async def heartbeat(request: Request) -> None:
    service, who, query = await _admit(request)
    attempt = OpenAttempt(query.job_id, query.attempt, who.id) if query.job_id else None
    progress = JobProgress(**query.model_dump(include=set(JobProgress.model_fields)))
    told = progress if query.stage else None
    await run_in_threadpool(service.dispatcher.heartbeat, who, attempt, told)


@router.post("/claim")
async def claim(request: Request) -> Response:
    service, who, query = await _admit(request)

    async def next_job() -> Assignment | None:
        # A job that is given to a dead worker loses one of its three attempts.
        if query.wait and await request.is_disconnected():
            return None
        return await run_in_threadpool(service.dispatcher.claim, who, query.stay)

    assignment = await service.dispatcher.wakeups.until(QUEUE, next_job, query.wait)
    return _answer(Claim(assignment=assignment))


@router.put("/attempts/{job_id}/{attempt}/result")
async def report(request: Request) -> None:
    service, who, query = await _admit(request)
    attempt, result = OpenAttempt(query.job_id, query.attempt, who.id), await _body(request, Result)
    await run_in_threadpool(check_result, result, service.blobs)
    await run_in_threadpool(service.dispatcher.report, who, attempt, result)


@router.get("/attempts/{job_id}/{attempt}/blobs")
async def small_blobs(request: Request) -> Response:
    service, who, query = await _admit(request)

    def read() -> SmallBlobs:
        attempt = OpenAttempt(query.job_id, query.attempt, who.id)
        digests = service.dispatcher.blobs_for(who, attempt)
        return SmallBlobs(blobs=list(service.blobs.small_ones(digests)))

    return _answer(await run_in_threadpool(read))


@router.put("/attempts/{job_id}/{attempt}/shares")
async def share(request: Request) -> Response:
    """Offers parts of a data set to other workers, and returns those that are done."""
    service, who, query = await _admit(request)
    attempt = OpenAttempt(query.job_id, query.attempt, who.id)
    wanted = await _body(request, SharesWanted)
    return _answer(await run_in_threadpool(service.dispatcher.share, who, attempt, wanted))


@router.get("/protocol")
async def protocol(request: Request) -> str:
    """A worker asks this first. The first release lacks it, and would take any worker."""
    await _admit(request)
    return str(release.own_protocol())


@router.put("")
async def register(request: Request) -> None:
    service, who, _ = await _admit(request)
    await run_in_threadpool(service.dispatcher.register, who, await _body(request, Registration))


@router.delete("")
async def leave(request: Request) -> None:
    service, who, _ = await _admit(request)
    await run_in_threadpool(service.dispatcher.leave, who)
