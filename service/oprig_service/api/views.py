"""/v1/views: what the dashboard's pages show. These change with the pages."""

import json
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from sqlalchemy import Connection

from oprig.diagnosis.requests import EXPLAINABLE, EXPLAINS, explaining
from oprig.errors import Conflict, NotFound
from oprig.job.documents import write_json
from oprig.job.fields import Answer, Count, one_of
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord, RunSummary, State
from oprig.protocol.result import Explanation
from oprig.reports.explanation import explain
from oprig.rules.bounds import Bounds
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Service
from oprig_service.api.intake import read_job, read_run
from oprig_service.api.queries import JobFilter, Parameters
from oprig_service.plots import Plots, summarize
from oprig_service.store.briefs import Brief, BriefPage, brief_page, earlier
from oprig_service.store.grid import Grid, Shown, run_grid, troubled_jobs
from oprig_service.store.matrix import Matrix, support_matrix
from oprig_service.store.records import job_page, job_record, run_summary

EARLIER_SHOWN = 12
LONGEST_NAME = 1000

router = APIRouter(prefix="/v1/views", tags=["dashboard"], dependencies=[may("read")])


class GridView(Parameters):
    base: str | None = None
    """A run's id, or `none`. By default the one that its build used, or the main branch's."""
    show: Annotated[Shown, one_of("value", Shown)] = "all"
    search: str = ""
    offset: Count = 0
    limit: Annotated[int, Field(ge=1, le=200)] = 100


class Explaining(Answer):
    """The job itself if it has an explanation, or else the latest that was sent to explain it."""

    id: str
    state: State
    explanation: Explanation | None


class JobView(Answer):
    record: JobRecord
    """Its `job` is empty, as that can be megabytes."""
    failed: bool
    run: RunSummary | None
    advice: list[str]
    """Which tolerance would pass."""
    earlier: list[Brief]
    explainable: bool
    explaining: Explaining | None


class Source(Answer):
    """A job's fields as text: a browser would read 1.0 as 1, and round a large integer."""

    as_json: dict[str, str]
    as_python: dict[str, str]


@router.get("/runs/{run_id}")
async def view_run(run_id: str, service: Service, query: Annotated[GridView, Query()]) -> Grid:
    """Cases by target, failures first."""
    page = slice(query.offset, query.offset + query.limit)
    grid = await service.read(run_grid, run_id, query.base, query.show, query.search, page)
    service.mention_loading(grid.run)
    return grid


@router.post("/runs/{run_id}/again", status_code=202, dependencies=[may("submit")])
async def run_failures_again(run_id: str, service: Service, caller: Calling) -> RunSummary:
    """Queue a new run of the jobs that failed or ended in an error."""
    run = await service.read(run_summary, run_id)
    if not (troubled := await service.read(troubled_jobs, run_id)):
        raise Conflict(f"no job of {run_id} has failed")
    # With the run's own name or labels, this part of it could be picked as a baseline for CI.
    name = json.dumps(f"Failures of {run.name or run_id}"[:LONGEST_NAME])
    labels = json.dumps({"rerun_of": run_id})
    body = f'{{"name": {name}, "labels": {labels}, "jobs": [{",".join(troubled)}]}}'.encode()
    again, jobs = await run_in_threadpool(
        read_run, body, service.limits, service.blobs, caller.require
    )
    new_id = await run_in_threadpool(service.dispatcher.submit, jobs, again, caller.name, None)
    return await service.read(run_summary, new_id)


@router.get("/jobs")
async def view_jobs(service: Service, query: Annotated[JobFilter, Query()]) -> BriefPage:
    """As `/v1/jobs`, in short."""
    having, labelled = query.having(), query.labelled()
    return await service.read(brief_page, having, labelled, query.cursor, query.limit)


@router.get("/jobs/{job_id}")
async def view_job(job_id: str, service: Service) -> JobView:
    view = await service.read(_job_view, job_id)
    service.mention_loading(view.record)
    return view


@router.post("/jobs/{job_id}/explain", status_code=202, dependencies=[may("submit")])
async def explain_job(job_id: str, service: Service, caller: Calling) -> JobView:
    """Queue a job that finds where this one's failure begins."""
    record = await service.read(job_record, job_id)
    if not _is_explainable(record):
        raise Conflict(f"{job_id} is no failure of an op or a graph")
    body = write_json(explaining(Job.parse(record.job), job_id))
    job = await run_in_threadpool(read_job, body, service.limits, service.blobs, caller.require)
    await run_in_threadpool(service.dispatcher.submit, [job], None, caller.name, None)
    return await view_job(job_id, service)


@router.get("/jobs/{job_id}/source")
async def view_source(job_id: str, service: Service) -> Source:
    """The job without its labels, which speak of the build that sent it."""
    return await service.read(_source, job_id)


@router.get("/jobs/{job_id}/plots/{index}")
async def view_plots(job_id: str, index: Count, service: Service) -> Plots:
    """One output against its reference."""
    result = (await service.read(job_record, job_id)).result
    names = f"output{index}.npy", f"reference{index}.npy"
    if not (result and result.outputs[index:] and set(names) <= result.artifacts.keys()):
        raise NotFound(f"{job_id} has no output {index} with a reference")
    got, want = (service.blobs.find(result.artifacts[name]) for name in names)
    bounds = Bounds.of(result.outputs[index], result.tolerance)
    return await run_in_threadpool(summarize, got, want, bounds)


@router.get("/support")
async def view_support(service: Service) -> Matrix:
    """Op by target and scheme, from the latest jobs that were one op."""
    return await service.read(support_matrix)


def _job_view(sql: Connection, job_id: str) -> JobView:
    record = job_record(sql, job_id)
    explanation = explain(record.result)[1:] if record.result else []
    return JobView(
        record=record.model_copy(update={"job": {}}),
        failed=record.failed,
        run=run_summary(sql, record.run_id) if record.run_id else None,
        advice=[line for line in explanation if line.startswith(("would pass", "no tolerance"))],
        earlier=earlier(sql, record, EARLIER_SHOWN),
        explainable=_is_explainable(record),
        explaining=_explaining(sql, record),
    )


def _is_explainable(record: JobRecord) -> bool:
    compiled_here = not (record.job.get("program") or record.job.get("out"))
    return compiled_here and record.result is not None and record.result.cause in EXPLAINABLE


def _explaining(sql: Connection, record: JobRecord) -> Explaining | None:
    if not (record.result and record.result.explanation):
        if not (sent := job_page(sql, {}, [(EXPLAINS, record.id)], None, 1).jobs):
            return None
        record = sent[0]
    explanation = record.result and record.result.explanation
    return Explaining(id=record.id, state=record.state, explanation=explanation)


def _source(sql: Connection, job_id: str) -> Source:
    job = {name: value for name, value in job_record(sql, job_id).job.items() if name != "labels"}
    return Source(
        as_json={name: json.dumps(value) for name, value in job.items()},
        as_python={name: repr(value) for name, value in job.items()},
    )
