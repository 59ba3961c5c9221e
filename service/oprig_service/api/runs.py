"""Serves /v1/runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from oprig.job.documents import read_json
from oprig.job.fields import Labels, Name
from oprig.job.fields import Request as Body
from oprig.protocol.records import RunPage, RunRecord, RunSummary
from oprig.rules.baseline import read_label
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Service, body_of
from oprig_service.api.intake import read_run, receipt_for
from oprig_service.api.openapi import RUN_BODY
from oprig_service.api.queries import BaselineQuery, IdempotencyKey, RunFilter, RunView
from oprig_service.store import job_states
from oprig_service.store.baselines import labelled_baseline
from oprig_service.store.grouping import gather
from oprig_service.store.records import run_page, run_record, run_summary

router = APIRouter(prefix="/v1/runs", tags=["runs"], dependencies=[may("read")])


class RunOfJobs(Body):
    name: Name | None = None
    labels: Labels = Field(default_factory=dict)
    job_ids: Annotated[list[Name], Field(min_length=1)]


RUN_OF_JOBS_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": RunOfJobs.model_json_schema()}},
    }
}


@router.post("", status_code=202, openapi_extra=RUN_BODY, dependencies=[may("submit")])
async def submit_run(
    request: Request,
    service: Service,
    caller: Calling,
    query: Annotated[RunView, Query()],
    idempotency_key: IdempotencyKey = None,
) -> RunRecord:
    """Queue all of a run's jobs or, if one is malformed, none."""
    body = await body_of(request, service.limits)
    run, jobs = await run_in_threadpool(
        read_run, body, service.limits, service.blobs, caller.require
    )
    receipt = receipt_for(idempotency_key, caller.name, "runs", body)
    run_id = await run_in_threadpool(service.dispatcher.submit, jobs, run, caller.name, receipt)
    return await get_run(run_id, service, query)


@router.post(
    "/gather", status_code=201, openapi_extra=RUN_OF_JOBS_BODY, dependencies=[may("submit")]
)
async def gather_run(
    request: Request, service: Service, caller: Calling, idempotency_key: IdempotencyKey = None
) -> RunRecord:
    """Make a run of finished jobs that are in none."""
    body = await body_of(request, service.limits)
    receipt = receipt_for(idempotency_key, caller.name, "gather", body)

    def write() -> str:
        asked = RunOfJobs.parse(read_json(body, service.limits))
        service.limits.check("max_run_jobs", len(asked.job_ids), ("job_ids",))
        with service.dispatcher.database.write() as sql:
            return gather(sql, asked.job_ids, asked.name, asked.labels, receipt)

    return await get_run(await run_in_threadpool(write), service, RunView())


@router.get("/baseline")
async def get_baseline(service: Service, query: Annotated[BaselineQuery, Query()]) -> RunSummary:
    """Returns the run that a label stands for, to a run that is about to be sent."""
    label = read_label(query.label, "label")
    own = query.model_dump(include={"commit", "repository"}, exclude_none=True)
    found = await service.read(labelled_baseline, label, query.name, own, query.target)
    return await service.read(run_summary, found)


@router.get("")
async def list_runs(service: Service, query: Annotated[RunFilter, Query()]) -> RunPage:
    """Lists runs without their jobs, the newest first."""
    page = await service.read(query.page_of(run_page))
    service.mention_loading(*page.runs)
    return page


@router.get("/{run_id}")
async def get_run(run_id: str, service: Service, query: Annotated[RunView, Query()]) -> RunRecord:
    """The counts cover the whole run; `jobs` is one page of it."""
    await service.wait(run_id, query.wait)
    record = await service.read(run_record, run_id, query.cursor, query.limit)
    service.mention_loading(record)
    return record


@router.post("/{run_id}/cancel", dependencies=[may("submit")])
async def cancel_run(run_id: str, service: Service) -> RunRecord:
    """Cancel the jobs that are not done yet."""
    await run_in_threadpool(service.dispatcher.cancel, run_id, job_states.cancel_run)
    return await get_run(run_id, service, RunView())
