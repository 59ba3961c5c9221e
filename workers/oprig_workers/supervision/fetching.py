"""Puts the blobs that a job refers to in its folder."""

import os
from pathlib import Path

from oprig.job.schema import Job
from oprig.protocol.assignment import Assignment
from oprig_workers.messages.folder import JobFolder
from oprig_workers.supervision.link import ServiceLink

MOST_KEPT = 32
FEWEST_AT_ONCE = 3


def fetch_blobs(job: Job, assignment: Assignment, folder: JobFolder, link: ServiceLink) -> None:
    digests = {digest for digest in job.blobs.values() if not (folder.blobs / digest).exists()}
    if not job.is_unlisted:
        _download(digests, folder.blobs, assignment, link)
        return
    # The files of the last few calls and shares stay on disk, as more are likely to come.
    (kept := folder.root.parent / "called").mkdir(exist_ok=True)
    present = {path.name for path in kept.iterdir()}
    if digests - present:
        others = sorted((kept / name for name in present - digests), key=os.path.getmtime)
        for old in others[:-MOST_KEPT]:
            old.unlink()
        _download(digests - present, kept, assignment, link)
    for digest in digests:
        (kept / digest).touch()
        (folder.blobs / digest).hardlink_to(kept / digest)


def _download(digests: set[str], folder: Path, assignment: Assignment, link: ServiceLink) -> None:
    small = link.small_blobs(assignment) if len(digests) >= FEWEST_AT_ONCE else {}
    for digest in digests:
        (part := folder / "part").write_bytes(small.get(digest) or link.download(digest))
        part.replace(folder / digest)
