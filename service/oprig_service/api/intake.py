"""Turns a request's body into checked jobs."""

import hashlib
from collections.abc import Callable

from oprig.errors import InvalidRequest, Location, NotFound
from oprig.job.documents import read_json
from oprig.job.limits import Limits
from oprig.job.run import Run
from oprig.job.schema import Job
from oprig.job.tensor import tensors_in
from oprig_service.api.program_files import ProgramFiles
from oprig_service.store.blobs import BlobStore
from oprig_service.store.submissions import NewJob, Receipt
from oprig_service.store.tables import key_of

Require = Callable[[str], None]
"""This raises unless the caller may do the named thing."""


def receipt_for(key: str | None, caller: str, route: str, body: bytes) -> Receipt | None:
    if not key:
        return None
    return Receipt(key_of(caller, key), hashlib.sha256(route.encode() + body).hexdigest())


def read_job(body: bytes, limits: Limits, blobs: BlobStore, require: Require) -> NewJob:
    fields = read_json(body, limits)
    job = limits.parse_job(ProgramFiles(blobs, require).complete(fields))
    _check(job, blobs, require)
    return NewJob.of(job)


def read_run(
    body: bytes, limits: Limits, blobs: BlobStore, require: Require
) -> tuple[Run, list[NewJob]]:
    run = Run.parse(read_json(body, limits))
    run, new = ProgramFiles(blobs, require).complete_run(run), []
    for index, job in run.expand(limits):
        try:
            _check(job, blobs, require)
        except InvalidRequest as error:
            raise error.under("jobs", index) from None
        new.append(NewJob.of(job))
    return run, new


def _check(job: Job, blobs: BlobStore, require: Require) -> None:
    if job.call:
        raise InvalidRequest.at(("call",), "a call goes to POST /v1/jobs/{id}/calls")
    if job.share:
        raise InvalidRequest.at(("share",), "only a worker can share its samples out")
    if job.program:
        require("program")
    if not job.blobs:
        return
    for location, digest in job.blobs.items():
        _or_invalid(blobs.find, digest, location)
    for location, tensor in tensors_in(job):
        if tensor.blob and (size := blobs.find(tensor.blob).stat().st_size) != tensor.nbytes:
            _or_invalid(blobs.find_whole, tensor.blob, location)
            described = f"{tensor.element_type}{tensor.dimensions}"
            message = f"the blob has {size} bytes, but {described} takes {tensor.nbytes}"
            raise InvalidRequest.at((*location, "blob"), message)


def _or_invalid(find: Callable[[str], object], digest: str, location: Location) -> None:
    try:
        find(digest)
    except NotFound as error:
        raise InvalidRequest.at((*location, "blob"), str(error)) from None
