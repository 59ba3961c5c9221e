"""Reads a stored job. One that is damaged must not take its run or a list down with it."""

from typing import Any

from pydantic_core import from_json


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
