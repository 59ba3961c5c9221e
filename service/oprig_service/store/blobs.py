"""Files named by their SHA-256."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oprig.errors import InvalidRequest, NotFound


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._incoming = folder / "incoming"
        # Whatever is there was half written when the service last stopped.
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(parents=True)

    def find(self, digest: str) -> Path:
        path = self._path(digest)
        if not path.is_file():
            raise NotFound(f"there is no blob {digest}; upload it with PUT /v1/blobs/{digest}")
        return path

    @contextmanager
    def receive(self, digest: str) -> Iterator[Callable[[bytes], None]]:
        """Give a function that takes the next chunk. The blob appears whole or not at all."""
        sha256 = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self._incoming, delete=False) as file:

            def write(chunk: bytes) -> None:
                sha256.update(chunk)
                file.write(chunk)

            try:
                yield write
                if sha256.hexdigest() != digest:
                    message = f"the SHA-256 of the body is {sha256.hexdigest()}"
                    raise InvalidRequest.at(("sha256",), message)
                path = self._path(digest)
                if not path.exists():
                    file.flush()
                    os.fsync(file.fileno())
                    path.parent.mkdir(exist_ok=True)
                    Path(file.name).replace(path)
            finally:
                Path(file.name).unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest
