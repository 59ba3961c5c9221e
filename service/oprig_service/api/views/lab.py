"""Serves the caller's rights, and the workers."""

from fastapi import APIRouter

from oprig.job.fields import Answer
from oprig.protocol.records import WorkerList
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Service
from oprig_service.api.status import list_workers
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
