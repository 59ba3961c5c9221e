"""Fills in a job's format and target from its program's file, where the job leaves them out."""

import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, cast

from oprig.capture.headers import ProgramHeader, read_upload
from oprig.capture.mapping import contents_of
from oprig.errors import InvalidRequest, NotFound
from oprig.job.run import SUBJECTS, Entry, Run, is_placed
from oprig_service.store.blobs import BlobStore


class ProgramFiles:
    def __init__(self, blobs: BlobStore, require: Callable[[str], None]) -> None:
        self._blobs, self._require = blobs, require
        self._headers: dict[str, ProgramHeader] = {}

    def complete(self, fields: Any) -> Any:
        return fields | self._said(fields) if isinstance(fields, dict) else fields

    def complete_run(self, run: Run) -> Run:
        jobs = []
        for index, entry in enumerate(run.jobs):
            has_program = "program" in entry or entry.keys().isdisjoint(SUBJECTS)
            try:
                jobs.append(
                    entry | self._said(ChainMap(entry, run.defaults)) if has_program else entry
                )
            except InvalidRequest as error:
                raise error.under("jobs", index) from None
        return run.model_copy(update={"jobs": jobs})

    def _said(self, fields: Mapping[str, Any]) -> Entry:
        """Returns nothing for a job that is malformed, which its validation explains."""
        program = fields.get("program")
        digest = program.get("blob") if isinstance(program, dict) else None
        if not (program and isinstance(digest, str) and re.fullmatch("[0-9a-f]{64}", digest)):
            return {}
        self._require("program")
        placed = is_placed(fields)
        try:
            header = self._header(digest)
        except NotFound as error:
            if placed:
                return {}
            raise InvalidRequest.at(("program", "blob"), str(error)) from None
        if header.damaged and not placed:
            message = "this is no .pte or .tflite, or it is damaged: its tables cannot be read"
            raise InvalidRequest.at(("program",), message)
        same = program.get("format", "pte") == header.format
        said: Entry = {} if same else {"program": program | {"format": header.format}}
        said |= header.quantize_for(fields)
        return said if placed else said | {"target": header.target}

    def _header(self, digest: str) -> ProgramHeader:
        if digest not in self._headers:
            path = self._blobs.find(digest)
            with path.open("rb") as file:
                self._headers[digest] = read_upload(cast(bytes, contents_of(file)))
        return self._headers[digest]
