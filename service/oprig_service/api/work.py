"""The routes that workers call. Each is safe to repeat."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from oprig.assignment import CLAIM_WAIT_S, Claim, Registration
from oprig.errors import Forbidden
from oprig.result import Result
from oprig_service.api.context import Service
from oprig_service.store.queue import Held

ModelT = TypeVar("ModelT", bound=BaseModel)


async def _require_worker(service: Service, authorization: Annotated[str, Header()] = "") -> None:
    """Anything that could report could make up a verdict."""
    expected = f"Bearer {service.worker_secret}"
    if not secrets.compare_digest(authorization.encode(), expected.encode()):
        raise Forbidden("this route is for the service's own workers")


def _body(model: type[ModelT]) -> Callable[[Request], Awaitable[ModelT]]:
    """FastAPI would read a declared body, of any size, before it knew the caller."""

    async def read(request: Request) -> ModelT:
        return model.model_validate_json(await request.body())

    return read


router = APIRouter(
    prefix="/v1/workers/{worker}", dependencies=[Depends(_require_worker)], include_in_schema=False
)


@router.put("")
def register(
    worker: str,
    service: Service,
    registration: Annotated[Registration, Depends(_body(Registration))],
) -> None:
    service.dispatcher.register(worker, registration)


@router.post("/claim")
async def claim(worker: str, service: Service) -> Claim:
    dispatcher = service.dispatcher
    assignment = await dispatcher.wakeups.until(
        lambda: run_in_threadpool(dispatcher.claim, worker), CLAIM_WAIT_S
    )
    return Claim(assignment=assignment)


@router.post("/attempts/{job_id}/{number}/heartbeat")
def heartbeat(worker: str, job_id: str, number: int, service: Service) -> None:
    service.dispatcher.heartbeat(worker, Held(job_id, number))


@router.put("/attempts/{job_id}/{number}/result")
def report(
    worker: str,
    job_id: str,
    number: int,
    service: Service,
    result: Annotated[Result, Depends(_body(Result))],
) -> None:
    service.dispatcher.report(worker, Held(job_id, number), result)
