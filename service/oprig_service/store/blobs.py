"""Stores files under their SHA-256."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oprig.errors import InvalidRequest, NoSpace, NotFound

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SMALL_BYTES, ALL_SMALL_BYTES = 2**17, 2**23


class BlobStore:
    """A file's time says when it was last wanted, which keeps it from being pruned just then."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._incoming = folder / "incoming"

    def make_folder(self) -> None:
        self._incoming.mkdir(parents=True, exist_ok=True)

    def find(self, digest: str) -> Path:
        path = self._path(digest)
        try:
            os.utime(path)
        except FileNotFoundError:
            message = f"there is no blob {digest}; upload it with PUT /v1/blobs/{digest}"
            raise NotFound(message) from None
        return path

    def find_whole(self, digest: str) -> Path:
        """A damaged blob counts as missing, so that whoever has its bytes sends them again."""
        path = self.find(digest)
        with suppress(OSError), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                return path
        raise NotFound(f"the blob {digest} is damaged; upload it with PUT /v1/blobs/{digest}")

    def small_ones(self, digests: Iterable[str]) -> Iterator[bytes]:
        """The caller checks each against its digest, and asks singly for any that it lacks."""
        room = ALL_SMALL_BYTES
        for digest in digests:
            with suppress(NotFound, OSError):
                if (size := (path := self.find(digest)).stat().st_size) <= min(SMALL_BYTES, room):
                    room -= size
                    yield path.read_bytes()

    def put(self, data: bytes) -> None:
        digest = hashlib.sha256(data).hexdigest()
        try:
            self.find_whole(digest)
        except NotFound:
            with self.receive(digest) as write:
                write(data)

    @contextmanager
    def receive(self, digest: str | None = None) -> Iterator[Callable[[bytes], None]]:
        """Gives a function that takes the next chunk. The blob appears whole or not at all."""
        sha256 = hashlib.sha256()
        with _room_needed():
            self.make_folder()
        with _room_needed(), tempfile.NamedTemporaryFile(dir=self._incoming, delete=False) as file:

            def write(chunk: bytes) -> None:
                sha256.update(chunk)
                file.write(chunk)

            try:
                yield write
                digest = digest or sha256.hexdigest()
                if sha256.hexdigest() != digest:
                    message = f"the SHA-256 of the body is {sha256.hexdigest()}"
                    raise InvalidRequest.at(("sha256",), message)
                try:
                    self.find_whole(digest)
                except NotFound:
                    file.flush()
                    os.fsync(file.fileno())
                    self._path(digest).parent.mkdir(exist_ok=True)
                    Path(file.name).replace(self._path(digest))
            finally:
                Path(file.name).unlink(missing_ok=True)

    def unwanted_since(self, timestamp: float) -> Iterator[tuple[Path, float]]:
        """Lists blobs, and what a killed process left half written, each with its time."""
        for path in self._folder.glob("*/*"):
            with suppress(FileNotFoundError):
                if (wanted_at := path.stat().st_mtime) < timestamp:
                    yield path, wanted_at

    def drop_incoming(self) -> None:
        for path in self._incoming.iterdir():
            path.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest


@contextmanager
def _room_needed() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise NoSpace(f"the service has no room for this blob: {error.strerror}") from None
