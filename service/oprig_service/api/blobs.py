"""/v1/blobs"""

from fastapi import APIRouter, Request
from fastapi.concurrency import contextmanager_in_threadpool
from fastapi.responses import FileResponse

from oprig.model import Answer, Digest
from oprig_service.api.access import may
from oprig_service.api.context import Service, chunks
from oprig_service.api.openapi import BLOB_BODY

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
async def get_blob(sha256: Digest, service: Service) -> FileResponse:
    """Fetch a blob, such as one of a result's `artifacts`."""
    # Anyone's bytes: a browser must not take them for a page of ours.
    headers = {"X-Content-Type-Options": "nosniff", "Content-Disposition": "attachment"}
    path = service.blobs.find(sha256)
    return FileResponse(path, media_type="application/octet-stream", headers=headers)
