"""Defines what passes between the service and its workers."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from oprig.job.fields import Answer, Count, Digest
from oprig.job.limits import Limits
from oprig.protocol.records import BoardRecord, Offer
from oprig.protocol.result import Result

HEARTBEAT_S = 1.0
CLAIM_WAIT_S = 3.0
KEY_HEADER = "Oprig-Worker-Key"


class Registration(Answer):
    host: str = ""
    pid: int
    offers: list[Offer]
    versions: dict[str, str]
    toolchains: dict[str, dict[str, str]] = Field(default_factory=dict)
    boards: list[BoardRecord] = Field(default_factory=list)


class Assignment(Answer):
    job_id: str
    attempt: int
    job: dict[str, Any]
    limits: Limits
    age_s: float = 0
    """The job was submitted this long ago."""


class Handover(Answer):
    """A worker sends a result with its artifacts as it asks for its next job.

    A request costs more than a small job's run.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    job_id: str
    attempt: Annotated[int, Field(ge=0, lt=2**31)]
    result: Result
    blobs: list[bytes]


class SharesWanted(Answer):
    """A worker says which parts of its data set others may run. Each is known by its start."""

    runner: str
    program: Digest
    stops: dict[Count, Count] = Field(max_length=100)
    """These are wanted, and end here."""
    withdrawn: list[Count] = Field(max_length=1000)
    """These are wanted no longer."""


class SharesDone(Answer):
    helpers: int
    """This many other workers are free to take shares."""
    results: dict[int, Result]


class SmallBlobs(Answer):
    """A model has a blob for each of its tensors, and most cost less to send than a request."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    blobs: list[bytes]


class Claim(Answer):
    assignment: Assignment | None
    """This is None if no job came in time."""
    refusal: str | None = None
    """This says why the result that came with the request was not taken."""
