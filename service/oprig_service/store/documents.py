"""Reads stored jobs and results. A damaged one must not take a list down with it."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from oprig.protocol.result import Result
from oprig.rules.verdict import one_line

TALLY = TypeAdapter(list[tuple[str, str | None, int]])


def read_document(text: str) -> dict[str, Any]:
    """Returns an empty object if the text is no JSON object."""
    try:
        # Unlike `json`, this refuses what no answer could hold, such as half a character.
        document = from_json(text)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def labels_in(document: dict[str, Any]) -> dict[str, str]:
    labels = document.get("labels")
    return {name: str(text) for name, text in labels.items()} if isinstance(labels, dict) else {}


def read_labels(text: str | None) -> dict[str, str]:
    return labels_in({"labels": read_document(text or "")})


def read_tally(text: str | None) -> list[Any]:
    """Returns a finished run's counts by state and verdict, or nothing."""
    try:
        return TALLY.validate_json(text or "[]")
    except ValidationError:
        return []


def read_result(text: str) -> Result:
    """A result that cannot be read becomes an error that says so."""
    try:
        return Result.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
    document = read_document(text)
    if problem["loc"][:1] == ("timings",):
        # Earlier releases took a NaN there, and stored it as null.
        del document["timings"]
        with suppress(ValidationError):
            return Result.model_validate(document)
    where = ".".join(map(str, problem["loc"])) or "it"
    said = f"the stored result cannot be read: {where}: {problem['msg']}"
    return Result(verdict="error", cause="internal", message=one_line(said))
