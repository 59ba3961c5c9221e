"""Serves the pages of runs."""

import json
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from oprig.errors import Conflict
from oprig.job.fields import MOST_NAME, Count, one_of
from oprig.protocol.records import RunSummary
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Service
from oprig_service.api.intake import read_run
from oprig_service.api.queries import Parameters, RunFilter
from oprig_service.store.baseline_choice import find_baselines
from oprig_service.store.baselines import RERUN
from oprig_service.store.grid import RunGrid, Shown, run_grid, troubled_jobs
from oprig_service.store.records import run_summary
from oprig_service.store.run_cards import CardPage, card_page

router = APIRouter(prefix="/runs", dependencies=[may("read")])


class GridView(Parameters):
    base: str | None = None
    """This is a run's id, `toolchain:NAME` or `none`. The default is its build's, or main's."""
    show: Annotated[Shown, one_of("value", Shown)] = "all"
    search: str = ""
    offset: Count = 0
    limit: Annotated[int, Field(ge=1, le=200)] = 100


class Search(Parameters):
    words: Annotated[str, Field(max_length=MOST_NAME)]


@router.get("")
async def view_runs(service: Service, query: Annotated[RunFilter, Query()]) -> CardPage:
    """Lists runs as `/v1/runs` does, but the verdicts `fail` and `pass` stand for a build's."""
    page = await service.read(query.page_of(card_page, forgiving=True))
    service.mention_loading(*page.runs)
    return page


@router.get("/{run_id}")
async def view_run(run_id: str, service: Service, query: Annotated[GridView, Query()]) -> RunGrid:
    """Tabulates cases by target, with failures first."""
    page = slice(query.offset, query.offset + query.limit)
    grid = await service.read(run_grid, run_id, query.base, query.show, query.search, page)
    service.mention_loading(grid.run)
    return grid


@router.get("/{run_id}/baselines")
async def view_baselines(
    run_id: str, service: Service, query: Annotated[Search, Query()]
) -> list[RunSummary]:
    """Finds other runs by words of their names, labels and ids."""
    return await service.read(find_baselines, run_id, query.words)


@router.post("/{run_id}/again", status_code=202, dependencies=[may("submit")])
async def run_failures_again(run_id: str, service: Service, caller: Calling) -> RunSummary:
    """Queue a new run of the jobs that failed or ended in an error."""
    run = await service.read(run_summary, run_id)
    if not (troubled := await service.read(troubled_jobs, run_id)):
        raise Conflict(f"no job of {run_id} has failed")
    # With the run's own name or labels, this part of it could be picked as a baseline for CI.
    name = json.dumps(f"Failures of {run.name or run_id}"[:MOST_NAME])
    labels = json.dumps({RERUN: run_id})
    body = f'{{"name": {name}, "labels": {labels}, "jobs": [{",".join(troubled)}]}}'.encode()
    again, jobs = await run_in_threadpool(
        read_run, body, service.limits, service.blobs, caller.require
    )
    new_id = await run_in_threadpool(service.dispatcher.submit, jobs, again, caller.name, None)
    return await service.read(run_summary, new_id)
