"""Reports a whole run, as JUnit XML or against a baseline."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from sqlalchemy import Connection

from oprig.reports.junit import junit_xml
from oprig.rules.baseline import read_label
from oprig.rules.comparison import ALLOWED_GROWTH, Comparison, compare_runs
from oprig_service.api.access import may
from oprig_service.api.context import Service
from oprig_service.api.queries import Wait
from oprig_service.store.baselines import labelled_baseline
from oprig_service.store.records import whole_run

router = APIRouter(prefix="/v1/runs/{run_id}", tags=["runs"], dependencies=[may("read")])


class Comparing(Wait):
    allow_growth: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 100 * ALLOWED_GROWTH
    """Error, latency, cycles or memory may grow by this percent without being a regression."""


@router.get("/junit.xml", response_class=Response)
async def get_junit(run_id: str, service: Service, query: Annotated[Wait, Query()]) -> Response:
    """An xfail is `skipped`. A job with no verdict yet is an `error`."""
    await service.wait(run_id, query.wait)
    xml = await run_in_threadpool(junit_xml, await service.read(whole_run, run_id))
    return Response(xml, media_type="application/xml")


@router.get("/compare/{base:path}")
async def compare(
    run_id: str, base: str, service: Service, query: Annotated[Comparing, Query()]
) -> Comparison:
    """`base` is a run's id, or a label such as `branch=main` for an earlier commit's run."""
    await service.wait(run_id, query.wait)
    return await service.read(_compare, run_id, base, query.allow_growth / 100)


def _compare(sql: Connection, run_id: str, base: str, allowed_growth: float) -> Comparison:
    run = whole_run(sql, run_id)
    if "=" in base:
        label, targets = read_label(base, "base"), {job.target for job in run.jobs}
        base = labelled_baseline(sql, label, run.name, run.labels, targets, run_id)
    return compare_runs(run, whole_run(sql, base), allowed_growth)
