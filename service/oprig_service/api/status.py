"""What the service can do just now."""

from collections.abc import Sequence

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import Connection

from oprig import __version__
from oprig.job.targets import MAIN_TARGETS, NAMED_TARGETS, RUNNERS
from oprig.protocol.records import (
    Health,
    Line,
    Offer,
    RunnerStatus,
    TargetList,
    TargetRecord,
    WorkerList,
)
from oprig.rules.need import Need, configuration
from oprig_service.api.access import OPEN, may
from oprig_service.api.context import Service
from oprig_service.store import roster, turns

router = APIRouter(tags=["status"])


@router.get("/v1/targets", dependencies=[may("read")])
async def list_targets(service: Service) -> TargetList:
    """Each target with its runners, and for each that is missing, how to get it."""
    offers = await service.read(roster.all_offers)
    return TargetList(targets=[_describe_target(name, offers) for name in MAIN_TARGETS])


@router.get("/v1/workers", dependencies=[may("read")])
async def list_workers(service: Service) -> WorkerList:
    """The live workers, and the queue. A worker appears once it has loaded its toolchain."""
    return await service.read(_workers_and_queue)


@router.get("/healthz", dependencies=[OPEN])
async def health(service: Service, response: Response) -> Health:
    """Needs no token. Answers 503 while the database is away, or the queue is stuck."""
    reading = service.pulse.reading
    # A service that only lacks workers must stay in reach, since they join through it.
    if reading.ours:
        response.status_code = 503
    return Health(
        status="stalled" if reading.stall else "ok",
        version=__version__,
        workers=len(await service.read(roster.last_seen)),
        queue_still_s=reading.still_s,
        reason=reading.stall,
    )


@router.get("/metrics", dependencies=[may("read")], response_class=Response)
def metrics(service: Service) -> Response:
    """For Prometheus."""
    return Response(generate_latest(service.metrics), media_type=CONTENT_TYPE_LATEST)


def _workers_and_queue(sql: Connection) -> WorkerList:
    offers = roster.all_offers(sql)
    depths = {Need.parse(need): depth for need, depth in turns.depths(sql).items()}
    lines = [
        Line(**need._asdict(), queued=depth, waiting=need.objection(offers))
        for need, depth in depths.items()
    ]
    return WorkerList(workers=roster.worker_records(sql), queue=lines)


def _describe_target(name: str, offers: Sequence[Offer]) -> TargetRecord:
    target = NAMED_TARGETS[name]
    need = Need(target.family, configuration(target, None), ())
    offered = {offer.runner: offer.executes for offer in offers if offer.family == target.family}
    runners = [
        RunnerStatus(
            name=runner,
            executes=executes,
            available=reason is None,
            reason=reason,
            no_tflite=need._replace(format="tflite").why_not(runner, offers),
        )
        for runner, executes in (RUNNERS[target.family] | offered).items()
        for reason in [need.why_not(runner, offers)]
    ]
    return TargetRecord(
        name=name,
        aliases=[
            alias for alias, same in NAMED_TARGETS.items() if same == target and alias != name
        ],
        macs=list(target.npu.sizes) if target.npu else [],
        integer_only=target.integer_only,
        runners=runners,
    )
