"""Checks a result that a worker hands in, before it is stored for everyone to read."""

import math
import re

from pydantic import ValidationError

from oprig.errors import InvalidRequest, NotFound
from oprig.job.fields import problems_of
from oprig.protocol.result import Result
from oprig.spelling import quote
from oprig_service.store.blobs import BlobStore

DIGEST = re.compile(r"[0-9a-f]{64}")
# Clients save an artifact under its name.
FILE_NAME = re.compile(r"(?!\.+\Z)[^/\\\x00-\x1f\x7f]{1,255}")


def check_result(result: Result, blobs: BlobStore) -> None:
    for stage, seconds in result.timings.items():
        if not 0 <= seconds < math.inf:
            raise InvalidRequest.at(("timings", stage), f"{seconds} is no number of seconds")
    try:
        # Any other NaN would be stored as null, which its field may not take back.
        Result.model_validate_json(result.model_dump_json())
    except ValidationError as error:
        raise InvalidRequest(problems_of(error.errors())) from None
    for name, digest in result.artifacts.items():
        if not FILE_NAME.fullmatch(name):
            raise InvalidRequest.at(("artifacts",), f"{quote(name)} is no plain name of a file")
        if not DIGEST.fullmatch(digest):
            raise InvalidRequest.at(("artifacts", name), f"{quote(digest)} is no SHA-256")
        try:
            blobs.find(digest)
        except NotFound as error:
            raise InvalidRequest.at(("artifacts", name), str(error)) from None
