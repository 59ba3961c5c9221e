"""What passes between the service and its workers."""

import os
from typing import Any

from pydantic import ConfigDict

from oprig.limits import Limits
from oprig.model import Answer
from oprig.records import Offer

HEARTBEAT_S = 1.0
CLAIM_WAIT_S = 3.0
MEMORY_LIMIT_MIB = 8192
KEY_HEADER = "Oprig-Worker-Key"
SECRETS = ("OPRIG_TOKEN", "OPRIG_DATABASE", "OPRIG_REDIS", "PGPASSWORD")


def without_secrets(token: str | None = None) -> dict[str, str]:
    """The environment for a process that runs users' jobs."""
    secrets = set(filter(None, [token, *map(os.environ.get, SECRETS)]))
    # By value too, since a token is often passed in under a second name.
    return {name: value for name, value in os.environ.items() if value not in secrets}


class Registration(Answer):
    host: str = ""
    pid: int
    offers: list[Offer]
    versions: dict[str, str]


class Assignment(Answer):
    job_id: str
    attempt: int
    job: dict[str, Any]
    limits: Limits


class Parcel(Answer):
    """Small blobs, in one request: a request costs more than a small job's run."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    blobs: list[bytes]


class Claim(Answer):
    assignment: Assignment | None
    """None if no job came in time."""
