"""From a request body to checked jobs."""

import hashlib

from oprig.documents import read_json
from oprig.errors import InvalidRequest, NotFound
from oprig.job import Job
from oprig.limits import Limits
from oprig.run import Run
from oprig.tensor import tensors_in
from oprig_service.store.blobs import Blobs
from oprig_service.store.submissions import NewJob, Receipt


def receipt_for(key: str | None, route: str, body: bytes) -> Receipt | None:
    return Receipt(key, hashlib.sha256(route.encode() + body).hexdigest()) if key else None


def read_job(body: bytes, limits: Limits, blobs: Blobs) -> NewJob:
    job = limits.parse_job(read_json(body, limits))
    _check_blobs(job, blobs)
    return NewJob.of(job)


def read_run(body: bytes, limits: Limits, blobs: Blobs) -> tuple[Run, list[NewJob]]:
    run = Run.parse(read_json(body, limits))
    new = []
    for index, job in run.expand(limits):
        try:
            _check_blobs(job, blobs)
        except InvalidRequest as error:
            raise error.under("jobs", index) from None
        new.append(NewJob.of(job))
    return run, new


def _check_blobs(job: Job, blobs: Blobs) -> None:
    for location, digest in job.blobs.items():
        try:
            blobs.find(digest)
        except NotFound as error:
            raise InvalidRequest.at((*location, "blob"), str(error)) from None
    for location, tensor in tensors_in(job):
        if tensor.blob and (size := blobs.find(tensor.blob).stat().st_size) != tensor.nbytes:
            described = f"{tensor.element_type}{tensor.dimensions}"
            message = f"the blob has {size} bytes, but {described} takes {tensor.nbytes}"
            raise InvalidRequest.at((*location, "blob"), message)
