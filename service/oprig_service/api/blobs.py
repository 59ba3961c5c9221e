"""Serves /v1/blobs."""

from fastapi import APIRouter, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.responses import FileResponse

from oprig.errors import NotFound
from oprig.job.fields import Answer, Digest
from oprig.protocol.assignment import KEY_HEADER
from oprig_service.api.access import Calling, may
from oprig_service.api.context import Service, chunks
from oprig_service.api.openapi import BLOB_BODY
from oprig_service.store import live_workers
from oprig_service.store.tables import key_of

router = APIRouter(prefix="/v1/blobs", tags=["blobs"], dependencies=[may("fetch")])


class Stored(Answer):
    sha256: str


@router.put("/{sha256}", openapi_extra=BLOB_BODY, dependencies=[may("upload")])
async def put_blob(sha256: Digest, request: Request, service: Service) -> Stored:
    """Store a tensor's raw bytes, or a program. The digest is checked."""
    async with contextmanager_in_threadpool(service.blobs.receive(sha256)) as write:
        async for chunk in chunks(request, service.limits, "max_blob_bytes"):
            write(chunk)
    return Stored(sha256=sha256)


@router.head("/{sha256}", response_class=FileResponse, operation_id="has_blob")
@router.get("/{sha256}", response_class=FileResponse)
async def get_blob(
    sha256: Digest, request: Request, service: Service, caller: Calling
) -> FileResponse:
    """Fetch a blob, such as one of a result's `artifacts`. A damaged one is not found."""
    if "read" not in caller.grants:
        key = key_of(caller.name, request.headers.get(KEY_HEADER, ""))
        if not await service.read(live_workers.works_with, key, sha256):
            raise NotFound(f"a worker reads only the blobs of its job, and {sha256} is not one")
    # Anyone's bytes: a browser must not take them for a page of ours.
    headers = {"X-Content-Type-Options": "nosniff", "Content-Disposition": "attachment"}
    path = await run_in_threadpool(service.blobs.find_whole, sha256)
    return FileResponse(path, media_type="application/octet-stream", headers=headers)
