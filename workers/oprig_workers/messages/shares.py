"""A job offers parts of its data set in its progress. Its supervisor answers with files."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel


class SharesOffered(BaseModel):
    runner: str
    program: str
    """This is its SHA-256."""
    stops: dict[int, int]
    """Each share ends here, and is known by its start."""


@dataclass(frozen=True)
class ShareBox:
    folder: Path

    @property
    def helpers(self) -> int:
        """Says how many other workers are free, as far as is known."""
        path = self.folder / "helpers"
        return int(path.read_bytes()) if path.exists() else 0

    def tell_helpers(self, count: int) -> None:
        self._write("helpers", str(count).encode())

    def put(self, start: int, packed: bytes) -> None:
        """A share that has failed is empty."""
        self._write(str(start), packed)

    def take(self, start: int) -> bytes | None:
        if not (path := self.folder / str(start)).exists():
            return None
        packed = path.read_bytes()
        path.unlink()
        return packed

    def empty(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self, name: str, data: bytes) -> None:
        self.folder.mkdir(exist_ok=True)
        (part := self.folder / "part").write_bytes(data)
        part.replace(self.folder / name)
