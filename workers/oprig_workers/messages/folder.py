"""The supervisor and the toolchain hand each other files through a job's folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oprig_workers.messages.shares import ShareBox


@dataclass(frozen=True)
class JobFolder:
    root: Path

    @classmethod
    def of_worker(cls, folder: Path) -> "JobFolder":
        return cls(folder / "job")

    @property
    def blobs(self) -> Path:
        """This folder has the blobs that the job refers to, each under its digest."""
        return self.root / "blobs"

    @property
    def artifacts(self) -> Path:
        """Every file here goes to the service, even after a crash."""
        return self.root / "artifacts"

    @property
    def shares(self) -> ShareBox:
        return ShareBox(self.root / "shares")

    @property
    def log(self) -> Path:
        return self.artifacts / "log.txt"

    @contextmanager
    def in_use(self) -> Iterator["JobFolder"]:
        try:
            self.blobs.mkdir(parents=True)
            self.artifacts.mkdir()
            self.log.touch()
            yield self
        finally:
            shutil.rmtree(self.root, ignore_errors=True)
