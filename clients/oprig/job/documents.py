"""Reads and writes JSON as requests and suite files hold it."""

import json
from typing import Any

from oprig.errors import InvalidRequest
from oprig.job.limits import Limits
from oprig.spelling import quote


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the field {quote(name)} is given twice")
        fields[name] = value
    return fields


def read_json(text: bytes | str, limits: Limits) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
        limits.check_nesting(document)
        # An escape for half a surrogate pair parses, but can be neither stored nor answered.
        json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise InvalidRequest.at((), str(limits.excess("max_nesting", float("inf")))) from None
    except InvalidRequest:
        raise
    except ValueError as error:
        raise InvalidRequest.at((), f"not valid JSON: {error}") from None
    return document


def write_json(document: Any) -> bytes:
    """Infinities and NaN go bare, which `read_json` accepts and httpx's own encoder refuses."""
    return json.dumps(document, separators=(",", ":"), default=_plain).encode()


def _plain(value: Any) -> Any:
    for method in ("to_json", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise InvalidRequest.at((), f"{quote(value)} cannot be written as JSON")
