"""Serves the calls of `oprig.compile`. Each is queued as a job, and deleted once it is answered."""

from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from oprig.errors import Conflict
from oprig.job.call import Call
from oprig.job.documents import read_json
from oprig.protocol.records import FINISHED, CallRecord
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Context, Service, body_of
from oprig_service.api.openapi import CALL_BODY
from oprig_service.api.queries import Wait
from oprig_service.store import device_calls
from oprig_service.store.database import Database
from oprig_service.store.records import job_record
from oprig_service.store.submissions import NewJob

# A call takes these from its job, so that it runs as that did.
INHERITED = ("board", "options", "method", "toolchain", "priority", "timeout_s", "program")

router = APIRouter(prefix="/v1", tags=["jobs"], dependencies=[may("submit")])


@router.post("/jobs/{job_id}/calls", openapi_extra=CALL_BODY, response_model=CallRecord)
async def call_program(
    job_id: str,
    request: Request,
    service: Service,
    caller: Calling,
    query: Annotated[Wait, Query()],
) -> Response:
    """Runs a finished job's program on new inputs."""
    body = await body_of(request, service.limits)

    def submit() -> str:
        call = Call.parse(read_json(body, service.limits))
        fields, tosa = _program_of(service.dispatcher.database, job_id)
        job = service.limits.parse_job(fields | {"call": call.model_copy(update={"tosa": tosa})})
        for digest in job.blobs.values():
            service.blobs.find(digest)
        return service.dispatcher.submit([NewJob.of(job)], None, caller.name, None)

    return await _answer(service, await run_in_threadpool(submit), query.wait)


@router.get("/calls/{call_id}", response_model=CallRecord)
async def get_call(call_id: str, service: Service, query: Annotated[Wait, Query()]) -> Response:
    """A finished call is deleted a moment after it has been fetched."""
    return await _answer(service, call_id, query.wait)


async def _answer(service: Context, call_id: str, wait_s: float) -> Response:
    async def finished() -> CallRecord | None:
        record = await service.read(device_calls.call_record, call_id)
        return record if record.state in FINISHED else None

    if record := await service.dispatcher.wakeups.until(call_id, finished, wait_s):
        service.dispatcher.answered_calls.append(call_id)
    record = record or await service.read(device_calls.call_record, call_id)
    return Response(record.model_dump_json(), media_type="application/json")


@lru_cache(maxsize=64)
def _program_of(database: Database, job_id: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the fields of a job that runs the same program, and its TOSA graphs."""
    with database.read() as sql:
        record = job_record(sql, job_id)
    result = record.result
    if not (result and result.program and result.runner and result.executed != "nothing"):
        raise Conflict(f"{job_id} has run no program, so there is none to call")
    fields = {name: record.job[name] for name in INHERITED if name in record.job}
    if compiled := result.artifacts.get(f"program.{result.program.format}"):
        fields["program"] = {"blob": compiled, "format": result.program.format}
    elif "program" not in fields:
        raise Conflict(f"the program of {job_id} was not kept")
    tosa = {name: blob for name, blob in result.artifacts.items() if name.endswith(".tosa")}
    own = {"target": record.target, "runner": result.runner, "name": record.name, "diagnose": False}
    return fields | own, tosa
