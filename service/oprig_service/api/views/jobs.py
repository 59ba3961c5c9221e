"""Serves the page of one job."""

from typing import Any, Literal

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection

from oprig.diagnosis.requests import EXPLAINABLE, EXPLAINS, explaining
from oprig.errors import Conflict, NotFound
from oprig.job.documents import write_json
from oprig.job.fields import Answer, Count
from oprig.job.schema import Job
from oprig.protocol.findings import Check
from oprig.protocol.records import JobRecord, RunSummary, State
from oprig.protocol.result import Explanation
from oprig.reports.checks import check_lines
from oprig.reports.explanation import lesser_findings, notes_of
from oprig.reports.tolerances import find_tolerance
from oprig.rules.bounds import Bounds
from oprig.rules.changes import faults_of, is_checked
from oprig.rules.comparison import Growth
from oprig_service.api.access import Caller, Calling, may
from oprig_service.api.context import Context, Service
from oprig_service.api.intake import read_job
from oprig_service.api.views.changes import (
    FileFault,
    JobText,
    SuggestedChange,
    file_fault,
    suggestions,
    with_change,
)
from oprig_service.api.views.samples import SampleView, sample_view
from oprig_service.plots import Plots, summarize
from oprig_service.store.baseline_choice import growth_in_run
from oprig_service.store.baselines import RERUN
from oprig_service.store.history import Past, past_of
from oprig_service.store.origins import EDITS
from oprig_service.store.records import job_page, job_record, run_summary

EARLIER_SHOWN = 12
ABOUT_NUMBERS = ("outputs", "executed", "min_accuracy", "max_accuracy_drop")

router = APIRouter(prefix="/jobs/{job_id}", dependencies=[may("read")])


class Explaining(Answer):
    """This is the job itself if it has an explanation, or the latest that was sent to explain
    it."""

    id: str
    state: State
    explanation: Explanation | None


class CheckView(Answer):
    check: Check
    status: str
    details: str


class JobView(Answer):
    record: JobRecord
    """Its `job` is empty, as that can be megabytes."""
    failed: bool
    compared: bool
    checks: list[CheckView]
    notes: list[str]
    """These are its findings after the first, and its notes."""
    run: RunSummary | None
    budgets: dict[str, float]
    """These are the numbers in its `expect`."""
    file_fault: FileFault | None
    changes: list[SuggestedChange]
    no_tolerance: str | None
    """This says why no tolerance is offered."""
    past: Past
    growth: list[Growth]
    explainable: bool
    explaining: Explaining | None


@router.get("")
async def view_job(job_id: str, service: Service) -> JobView:
    view = await service.read(_job_view, job_id)
    service.mention_loading(view.record)
    return view


@router.post("/explain", status_code=202, dependencies=[may("submit")])
async def explain_job(job_id: str, service: Service, caller: Calling) -> JobView:
    """Queue a job that finds where this one's failure begins."""
    record = await service.read(job_record, job_id)
    if not _is_explainable(record):
        raise Conflict(f"{job_id} is no failure of an op or a graph")
    job = explaining(Job.parse(record.job), job_id)
    if record.cause not in EXPLAINABLE:
        # What it expects of delegates and costs would stand in front of its numbers again.
        kept = {
            name: value for name, value in job.get("expect", {}).items() if name in ABOUT_NUMBERS
        }
        job["expect"] = kept | {"delegates": "any"}
    await _submit(job, service, caller)
    return await view_job(job_id, service)


@router.post("/again", status_code=202, dependencies=[may("submit")])
async def run_job_again(job_id: str, service: Service, caller: Calling) -> JobRecord:
    """Queue it as it is, but apart from the build that sent it."""
    record = await service.read(job_record, job_id)
    new_id = await _submit(record.job | {"labels": {RERUN: job_id}}, service, caller)
    return await service.read(job_record, new_id)


@router.post("/changes/{key}", status_code=202, dependencies=[may("submit")])
async def run_changed_job(job_id: str, key: str, service: Service, caller: Calling) -> JobRecord:
    """Queue it with one of its suggested changes, as a trial."""
    job = with_change(await service.read(job_record, job_id), key)
    new_id = await _submit(job | {"labels": {EDITS: job_id}}, service, caller)
    return await service.read(job_record, new_id)


@router.get("/samples/{number}")
async def view_sample(job_id: str, number: Count, service: Service) -> SampleView:
    """Shows one sample of the job's data set, and what the model made of it."""
    record = await service.read(job_record, job_id)
    return await run_in_threadpool(sample_view, record, number, service.blobs)


@router.get("/source")
async def view_source(job_id: str, service: Service, change: str | None = None) -> JobText:
    """Returns the job without its labels, which belong to the build that sent it."""
    return await service.read(_source, job_id, change)


@router.get("/plots/{index}")
async def view_plots(
    job_id: str,
    index: Count,
    service: Service,
    against: Literal["reference", "float"] = "reference",
) -> Plots:
    """Plots one output against its reference, or against the float model's."""
    result = (await service.read(job_record, job_id)).result
    names = f"output{index}.npy", f"{against}{index}.npy"
    if not (result and result.outputs[index:] and set(names) <= result.artifacts.keys()):
        raise NotFound(f"the job has not kept `{names[0]}` and `{names[1]}`")
    got, want = (service.blobs.find(result.artifacts[name]) for name in names)
    bounds = Bounds.of(result.outputs[index], result.tolerance)
    return await run_in_threadpool(summarize, got, want, bounds)


async def _submit(fields: dict[str, Any], service: Context, caller: Caller) -> str:
    def submit() -> str:
        job = read_job(write_json(fields), service.limits, service.blobs, caller.require)
        return service.dispatcher.submit([job], None, caller.name, None)

    return await run_in_threadpool(submit)


def _job_view(sql: Connection, job_id: str) -> JobView:
    record = job_record(sql, job_id)
    run = run_summary(sql, record.run_id) if record.run_id else None
    result = record.result
    advice = result and find_tolerance(result, record.job)
    return JobView(
        record=record.model_copy(update={"job": {}}),
        failed=record.failed,
        compared=result is not None and is_checked(result),
        checks=[
            CheckView(check=line.check, status=line.status, details=line.details)
            for line in check_lines(record)
        ],
        notes=lesser_findings(result) + notes_of(result) if result else [],
        run=run,
        budgets=_budgets(record.job),
        file_fault=file_fault(result),
        changes=[one.written(key) for key, one in suggestions(record).items()],
        no_tolerance=advice if isinstance(advice, str) else None,
        past=past_of(sql, record, EARLIER_SHOWN),
        growth=growth_in_run(sql, run, record) if run and record.result else [],
        explainable=_is_explainable(record),
        explaining=_explaining(sql, record),
    )


def _budgets(job: dict[str, Any]) -> dict[str, float]:
    """A stored job may be damaged."""
    given = job["expect"].items() if isinstance(job.get("expect"), dict) else ()
    return {name: value for name, value in given if type(value) in (int, float)}


def _is_explainable(record: JobRecord) -> bool:
    compiled_here = (record.job.get("op") or record.job.get("graph")) and not record.job.get("out")
    return bool(compiled_here and record.cause) and not faults_of(record).isdisjoint(EXPLAINABLE)


def _explaining(sql: Connection, record: JobRecord) -> Explaining | None:
    if not (record.result and record.result.explanation):
        if not (sent := job_page(sql, {}, [(EXPLAINS, record.id)], None, 1).jobs):
            return None
        record = sent[0]
    explanation = record.result and record.result.explanation
    return Explaining(id=record.id, state=record.state, explanation=explanation)


def _source(sql: Connection, job_id: str, change: str | None) -> JobText:
    record = job_record(sql, job_id)
    job = with_change(record, change) if change else record.job
    return JobText.of({name: value for name, value in job.items() if name != "labels"})
