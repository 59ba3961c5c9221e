"""What passes between the service and its workers."""

import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import ConfigDict

from oprig.job.fields import Answer
from oprig.job.limits import Limits
from oprig.protocol.records import Offer
from oprig.protocol.result import Result
from oprig.rules.verdict import one_line

HEARTBEAT_S = 1.0
CLAIM_WAIT_S = 3.0
KEY_HEADER = "Oprig-Worker-Key"
SECRETS = (
    "OPRIG_TOKEN",
    "OPRIG_DATABASE",
    "OPRIG_REDIS",
    "OPRIG_SERVER",
    "PGPASSWORD",
    "REDISCLI_AUTH",
)
# Not in a path: a folder may have such a name, and PATH must stay.
TOKEN = re.compile(r"(?<![\w/-])oprig_[\w-]{43}(?![\w/-])")


def without_secrets(*given: str | None) -> dict[str, str]:
    """The environment for a process that runs users' jobs. `given` are tokens and URLs."""
    secrets = {text.strip() for text in (*given, *map(os.environ.get, SECRETS)) if text}
    for url in list(secrets):
        with suppress(ValueError):
            parts = urlsplit(url)
            secrets |= {unquote(parts.password or ""), *parse_qs(parts.query).get("password", ())}
    secrets.discard("")
    # By value too, since a secret is often passed in under a second name.
    return {
        name: value
        for name, value in os.environ.items()
        if value.strip() not in secrets and not TOKEN.search(value)
    }


def unreadable(reason: object) -> Result:
    """The result of a stored job that is damaged, or that only an earlier release took."""
    message = one_line(f"the stored job cannot be read: {reason}")
    return Result(verdict="error", cause="invalid_job", message=message)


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
