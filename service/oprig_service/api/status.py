"""What the service can do just now."""

from fastapi import APIRouter

from oprig import __version__
from oprig.records import Health, TargetList, WorkerList
from oprig_service.api.context import Service
from oprig_service.roster import describe_targets

router = APIRouter(tags=["status"])


@router.get("/v1/targets")
async def list_targets(service: Service) -> TargetList:
    """Each target with its runners, and for each that is missing, how to get it."""
    return TargetList(targets=describe_targets(service.dispatcher.roster.offers()))


@router.get("/v1/workers")
def list_workers(service: Service) -> WorkerList:
    """The live workers. One appears once it has loaded its toolchain."""
    return WorkerList(workers=service.dispatcher.workers())


@router.get("/healthz")
async def health(service: Service) -> Health:
    return Health(version=__version__, workers=len(service.dispatcher.roster.live()))
