"""A job as it is stored. One that is damaged must not take its run or a list down with it."""

import json
from typing import Any


def read_document(text: str) -> dict[str, Any]:
    """Empty if the text is no JSON object."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def labels_in(document: dict[str, Any]) -> dict[str, str]:
    labels = document.get("labels")
    return {name: str(text) for name, text in labels.items()} if isinstance(labels, dict) else {}
