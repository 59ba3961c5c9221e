"""Says what the service can do just now."""

from collections.abc import Sequence

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import Connection

from oprig import __version__
from oprig.job.targets import MAIN_TARGETS, NAMED_TARGETS
from oprig.protocol.records import (
    Health,
    Offer,
    QueueLine,
    RunnerStatus,
    TargetList,
    TargetRecord,
    WorkerList,
)
from oprig.rules.need import Need, configuration
from oprig_service.api.access import OPEN, may
from oprig_service.api.context import Service
from oprig_service.store import live_workers, queue_order

router = APIRouter(tags=["status"])


@router.get("/v1/targets", dependencies=[may("read")])
async def list_targets(service: Service) -> TargetList:
    """Lists each target with its runners, and says how to get each that is missing."""
    offers = await service.read(live_workers.all_offers)
    return TargetList(targets=[_describe_target(name, offers) for name in MAIN_TARGETS])


@router.get("/v1/workers", dependencies=[may("read")])
async def list_workers(service: Service) -> WorkerList:
    """Lists the live workers and the queue. A worker appears once it has loaded its toolchain."""
    return await service.read(_workers_and_queue)


@router.get("/healthz", dependencies=[OPEN])
async def health(service: Service, response: Response) -> Health:
    """Needs no token. Answers 503 while the database is away, or the queue is stuck."""
    reading = service.queue_monitor.reading
    # A service that only lacks workers must stay in reach, since they join through it.
    if reading.ours:
        response.status_code = 503
    return Health(
        status="stalled" if reading.stall else "ok",
        version=__version__,
        workers=len(await service.read(live_workers.last_seen)),
        queue_still_s=reading.still_s,
        reason=reading.stall,
    )


@router.get("/metrics", dependencies=[may("read")], response_class=Response)
def metrics(service: Service) -> Response:
    """Serves the metrics for Prometheus."""
    return Response(generate_latest(service.metrics), media_type=CONTENT_TYPE_LATEST)


def _workers_and_queue(sql: Connection) -> WorkerList:
    offers = live_workers.all_offers(sql)
    depths = {Need.parse(need): depth for need, depth in queue_order.depths(sql).items()}
    lines = [
        QueueLine(**need._asdict(), queued=depth, waiting=need.objection(offers))
        for need, depth in depths.items()
    ]
    return WorkerList(workers=live_workers.worker_records(sql), queue=lines)


def _describe_target(name: str, offers: Sequence[Offer]) -> TargetRecord:
    target = NAMED_TARGETS[name]
    usual = configuration(target, None)
    # A real board has an NPU of one size, which need not be the default.
    sizes = {f"{name}-{macs}" for macs in target.npu.sizes} if target.npu else set()
    own = {o.runner: npu for o in offers for npu in sizes.intersection(o.configurations or ())}
    offered = {offer.runner: offer.executes for offer in offers if offer.family == target.family}
    runners = [
        RunnerStatus(
            name=runner,
            executes=executes,
            available=reason is None,
            reason=reason,
            no_tflite=need._replace(format="tflite").why_not(runner, offers),
        )
        for runner, executes in (target.backend.runners | offered).items()
        for need in [Need(target.family, own.get(runner, usual), ())]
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
