"""What passes between the service and its workers."""

from typing import Any

from oprig.limits import Limits
from oprig.model import Answer
from oprig.records import Offer

HEARTBEAT_S = 1.0
CLAIM_WAIT_S = 10.0


class Registration(Answer):
    pid: int
    offers: list[Offer]
    versions: dict[str, str]


class Assignment(Answer):
    job_id: str
    attempt: int
    job: dict[str, Any]
    limits: Limits


class Claim(Answer):
    assignment: Assignment | None
    """None if no job came within `CLAIM_WAIT_S`."""
