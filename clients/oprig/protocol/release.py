"""A service and its workers must speak the same protocol."""

import functools
import re
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel

from oprig.job.schema import Job

HEADER = "Oprig-Protocol"
# Raise this in a release that changes the workers' routes or messages, or a job's possible values.
REVISION = 3


class Protocol(NamedTuple):
    revision: int
    job_fields: int = 0
    """Fields are only ever added. So a new one makes a newer protocol, and cannot be forgotten."""

    @classmethod
    def parse(cls, text: str | None) -> "Protocol":
        """The first release named none."""
        numbers = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", text or "")
        return cls(*map(int, numbers.groups())) if numbers else cls(1)

    def __str__(self) -> str:
        return f"{self.revision}.{self.job_fields}"


@functools.cache
def own_protocol() -> Protocol:
    models: set[type[BaseModel]] = set()
    kinds: list[Any] = [Job]
    while kinds:
        kind = kinds.pop()
        kinds += get_args(kind)
        if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in models:
            models.add(kind)
            kinds += [field.annotation for field in kind.model_fields.values()]
    return Protocol(REVISION, sum(len(model.model_fields) for model in models))


def misfit(*, worker: Protocol, service: Protocol) -> str | None:
    if worker == service:
        return None
    older, newer = ("worker", "service") if worker < service else ("service", "worker")
    return (
        f"the worker speaks protocol {worker}, and the service {service}: "
        f"upgrade the {older} to the {newer}'s release of oprig"
    )
