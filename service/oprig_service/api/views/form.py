"""Serves the form: its choices, and the reading of its files."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel

from oprig.job.criteria import Expect
from oprig.job.documents import read_json
from oprig.job.fields import Answer
from oprig.job.known_boards import BOARDS
from oprig.job.quantize import Quantize
from oprig.job.samples import Samples
from oprig.job.toolchains import DEFAULT
from oprig.protocol.records import TargetList
from oprig_service.api.access import may
from oprig_service.api.blobs import Stored
from oprig_service.api.context import Service, body_of, chunks
from oprig_service.api.openapi import BLOB_BODY
from oprig_service.api.status import list_targets
from oprig_service.api.views.changes import JobText
from oprig_service.api.views.data_files import JobWithFiles, with_files_read
from oprig_service.store import live_workers

router = APIRouter()


class BoardChoice(Answer):
    name: str
    target: str


class Setting(Answer):
    """Describes one key of an object in a job. Its values are JSON."""

    key: str
    meaning: str
    usual: str | None
    choices: list[str]
    """This is empty unless it lists every value."""


class Choices(TargetList):
    boards: list[BoardChoice]
    toolchains: list[str]
    settings: dict[str, list[Setting]]


def _settings(model: type[BaseModel]) -> Iterator[Setting]:
    """Lists budgets and gates first."""
    schemas = model.model_json_schema()["properties"]
    for key in sorted(schemas, key=lambda key: not key.startswith(("max_", "min_"))):
        schema = schemas[key]
        kinds = [kind for kind in schema.get("anyOf", [schema]) if kind.get("type") != "null"]
        values = list(map(_values, kinds))
        yield Setting(
            key=key,
            meaning=schema.get("description", ""),
            usual=None if schema.get("default") is None else json.dumps(schema["default"]),
            choices=[json.dumps(one) for some in values for one in some] if all(values) else [],
        )


def _values(schema: dict[str, Any]) -> list[Any]:
    return [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])


@cache
def _all_settings() -> dict[str, list[Setting]]:
    models: dict[str, type[BaseModel]] = {
        "quantize": Quantize,
        "samples": Samples,
        "expect": Expect,
    }
    return {name: list(_settings(model)) for name, model in models.items()}


@router.get("/form", dependencies=[may("read")])
async def view_form(service: Service) -> Choices:
    offers = await service.read(live_workers.all_offers)
    return Choices(
        targets=(await list_targets(service)).targets,
        boards=[BoardChoice(name=name, target=board.target) for name, board in BOARDS.items()],
        toolchains=list(dict.fromkeys([DEFAULT, *sorted(offer.toolchain for offer in offers)])),
        settings=_all_settings(),
    )


@router.post("/files", openapi_extra=BLOB_BODY, dependencies=[may("program")])
async def take_file(request: Request, service: Service) -> Stored:
    """Store a blob, and give its digest. On plain HTTP, a browser has no SHA-256 of its own."""
    sha256 = hashlib.sha256()
    async with contextmanager_in_threadpool(service.blobs.receive()) as write:
        async for chunk in chunks(request, service.limits, "max_blob_bytes"):
            sha256.update(chunk)
            write(chunk)
    return Stored(sha256=sha256.hexdigest())


@router.post("/form/data", dependencies=[may("program")])
async def read_data(request: Request, service: Service) -> JobText:
    """Returns a job with its uploaded files read into tensors. Nothing is queued."""
    body = await body_of(request, service.limits)

    def read() -> JobText:
        asked = JobWithFiles.parse(read_json(body, service.limits))
        return JobText.of(with_files_read(asked, service.blobs, service.limits))

    return await run_in_threadpool(read)
