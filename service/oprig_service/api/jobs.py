"""Serves /v1/jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from oprig.protocol.records import JobPage, JobRecord
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Service, body_of
from oprig_service.api.intake import read_job, receipt_for
from oprig_service.api.openapi import JOB_BODY
from oprig_service.api.queries import IdempotencyKey, JobFilter, Wait
from oprig_service.store import job_states
from oprig_service.store.records import job_page, job_record

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[may("read")])


@router.post("", status_code=202, openapi_extra=JOB_BODY, dependencies=[may("submit")])
async def submit_job(
    request: Request,
    service: Service,
    caller: Calling,
    query: Annotated[Wait, Query()],
    idempotency_key: IdempotencyKey = None,
) -> JobRecord:
    """Queue a job. It is on disk before this answers."""
    body = await body_of(request, service.limits)
    job = await run_in_threadpool(read_job, body, service.limits, service.blobs, caller.require)
    receipt = receipt_for(idempotency_key, caller.name, "jobs", body)
    job_id = await run_in_threadpool(service.dispatcher.submit, [job], None, caller.name, receipt)
    return await get_job(job_id, service, query)


@router.get("")
async def list_jobs(service: Service, query: Annotated[JobFilter, Query()]) -> JobPage:
    """Lists jobs, the newest first."""
    page = await service.read(query.page_of(job_page))
    service.mention_loading(*page.jobs)
    return page


@router.get("/{job_id}")
async def get_job(job_id: str, service: Service, query: Annotated[Wait, Query()]) -> JobRecord:
    await service.wait(job_id, query.wait)
    record = await service.read(job_record, job_id)
    service.mention_loading(record)
    return record


@router.post("/{job_id}/cancel", dependencies=[may("submit")])
async def cancel_job(job_id: str, service: Service) -> JobRecord:
    """A job that is already done stays as it is."""
    await run_in_threadpool(service.dispatcher.cancel, job_id, job_states.cancel_job)
    return await service.read(job_record, job_id)
