"""Serves the caller's rights, the workers, and the choices of the form."""

import hashlib

from fastapi import APIRouter, Request
from fastapi.concurrency import contextmanager_in_threadpool

from oprig.job.fields import Answer
from oprig.job.known_boards import BOARDS
from oprig.job.toolchains import DEFAULT
from oprig.protocol.records import TargetList, WorkerList
from oprig_service.api.access import Calling, may
from oprig_service.api.blobs import Stored
from oprig_service.api.context import Service, chunks
from oprig_service.api.openapi import BLOB_BODY
from oprig_service.api.status import list_targets, list_workers
from oprig_service.roles import GRANTS
from oprig_service.store import live_workers

router = APIRouter()


class Me(Answer):
    name: str | None
    """This is the token's name. It is null where the service needs none."""
    roles: list[str]
    grants: list[str]


class WorkersView(WorkerList):
    loading: int
    """This many of the service's own workers have yet to load their toolchain."""


class BoardChoice(Answer):
    name: str
    target: str


class Choices(TargetList):
    boards: list[BoardChoice]
    toolchains: list[str]


@router.get("/me")
async def view_me(caller: Calling) -> Me:
    held = {role: grants for role, grants in GRANTS.items() if grants <= caller.grants}
    widest = [role for role in held if not any(held[role] < other for other in held.values())]
    name = caller.name if caller.has_token else None
    return Me(name=name, roles=widest, grants=sorted(caller.grants))


@router.get("/workers", dependencies=[may("read")])
async def view_workers(service: Service) -> WorkersView:
    """Adds to `/v1/workers` how many workers are still loading."""
    local = sum(local for _, local, _ in await service.read(live_workers.last_seen))
    loading = max(0, service.settings.workers - local)
    return WorkersView(**dict(await list_workers(service)), loading=loading)


@router.get("/form", dependencies=[may("read")])
async def view_form(service: Service) -> Choices:
    offers = await service.read(live_workers.all_offers)
    return Choices(
        targets=(await list_targets(service)).targets,
        boards=[BoardChoice(name=name, target=board.target) for name, board in BOARDS.items()],
        toolchains=list(dict.fromkeys([DEFAULT, *sorted(offer.toolchain for offer in offers)])),
    )


@router.post("/programs", openapi_extra=BLOB_BODY, dependencies=[may("program")])
async def take_program(request: Request, service: Service) -> Stored:
    """Store a blob, and give its digest. On plain HTTP, a browser has no SHA-256 of its own."""
    sha256 = hashlib.sha256()
    async with contextmanager_in_threadpool(service.blobs.receive()) as write:
        async for chunk in chunks(request, service.limits, "max_blob_bytes"):
            sha256.update(chunk)
            write(chunk)
    return Stored(sha256=sha256.hexdigest())
