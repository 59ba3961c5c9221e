"""Serves the lists: all jobs, a case over time, a model side by side, and the support matrix."""

from typing import Annotated

from fastapi import APIRouter, Query

from oprig.job.toolchains import DEFAULT, ToolchainName
from oprig_service.api.access import may
from oprig_service.api.context import Service
from oprig_service.api.queries import JobFilter, Paging, Parameters
from oprig_service.store.history import CASE, History, case_history
from oprig_service.store.job_summaries import JobSummaryPage, summary_page
from oprig_service.store.matrix import SupportMatrix, support_matrix
from oprig_service.store.side_by_side import SideBySide, side_by_side
from oprig_service.store.tables import key_of

router = APIRouter(dependencies=[may("read")])


class CaseQuery(Paging):
    name: str
    target: str
    scheme: str
    toolchain: ToolchainName = DEFAULT
    branch: str | None = None
    """`-` finds the jobs that name none. The default is the main branch, or else the latest."""
    repository: str | None = None
    job: str | None = None
    """Where several cases share a name, this job says which is meant."""


class SupportQuery(Parameters):
    toolchain: ToolchainName | None = None


class ModelQuery(Parameters):
    name: str
    run: str | None = None
    branch: str | None = None
    job: str | None = None
    """This job is shown in any case, and says which model and which branch are meant."""


@router.get("/jobs")
async def view_jobs(service: Service, query: Annotated[JobFilter, Query()]) -> JobSummaryPage:
    """Lists jobs as `/v1/jobs` does, but only their summaries."""
    return await service.read(query.page_of(summary_page, forgiving=True))


@router.get("/case")
async def view_case(service: Service, query: Annotated[CaseQuery, Query()]) -> History:
    """Lists a case's jobs on one branch, the latest commit first, and without trials."""
    having = {"name_key": key_of(query.name)} | query.model_dump(include=CASE)
    where = query.job, query.branch, query.repository, query.cursor, query.limit
    return await service.read(case_history, having, *where)


@router.get("/model")
async def view_model(service: Service, query: Annotated[ModelQuery, Query()]) -> SideBySide:
    """Lists the jobs of one name, across targets, schemes, boards and toolchains."""
    return await service.read(side_by_side, query.name, query.run, query.branch, query.job)


@router.get("/support")
async def view_support(service: Service, query: Annotated[SupportQuery, Query()]) -> SupportMatrix:
    """Tabulates ops by target and scheme, from the jobs that were one op."""
    return await service.read(support_matrix, query.toolchain)
