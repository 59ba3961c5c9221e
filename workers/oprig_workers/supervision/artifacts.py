"""Sends a job's files to the service."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from oprig.errors import NoSpace, TooLarge
from oprig.protocol.result import Result
from oprig_workers.supervision.link import ServiceLink

PARCEL_BYTES = 2**20

Parcel = dict[str, bytes]
"""These files, by name, are small enough to be sent with their result."""


def pack(folder: Path) -> Parcel | None:
    paths = sorted(folder.iterdir())
    if sum(path.stat().st_size for path in paths) > PARCEL_BYTES:
        return None
    return {path.name: path.read_bytes() for path in paths}


def with_digests(result: Result, parcel: Parcel) -> Result:
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in parcel.items()}
    return result.model_copy(update={"artifacts": result.artifacts | digests})


def with_uploads(result: Result, files: Iterable[tuple[str, bytes]], link: ServiceLink) -> Result:
    """Uploads them one by one, so that a service which refuses one may still take the others."""
    digests, notes = dict(result.artifacts), list(result.notes)
    for name, data in files:
        try:
            digests[name] = link.upload(data)
        except (TooLarge, NoSpace) as error:
            notes.append(f"The artifact {name} was not kept: {error}")
    return result.model_copy(update={"artifacts": digests, "notes": notes})
