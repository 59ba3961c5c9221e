"""Keeps compiled programs and their quantized models on disk. A verdict is never kept."""

import hashlib
import json
import os
import platform
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from oprig import settings
from oprig_workers.pipeline.packing import Kinds, pack, unpack

# The folder is looked through once this share of its size has been written.
TRIM_AFTER = 0.05


@dataclass
class Cache:
    """An entry appears whole or not at all, so workers share a folder without a lock."""

    folder: Path
    most_bytes: int
    toolchain: str
    _written: float = float("inf")

    @classmethod
    def from_environment(cls, toolchain: str) -> "Cache":
        programs = (settings.CACHE_DIR.read() or user_cache_path("oprig").resolve()) / "programs"
        return cls(programs, settings.CACHE_MIB.read() * 2**20, f"{toolchain} {platform.machine()}")

    def get(self, key: str, kinds: Kinds) -> Any:
        if not self.most_bytes:
            return None
        path = self._path(key)
        # Each member of a zip file has a checksum. Whatever is wrong, compiling fixes it.
        with suppress(Exception), zipfile.ZipFile(path) as entry:
            compiled = _read(entry, path.stem, kinds)
            with suppress(OSError):
                os.utime(path)
            return compiled
        return None

    def put(self, key: str, compiled: Any, kinds: Kinds) -> None:
        if not self.most_bytes:
            return
        path = self._path(key)
        # A full or read-only disk costs only the next job's time.
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            handle, part = tempfile.mkstemp(".part", dir=self.folder)
            try:
                with os.fdopen(handle, "wb") as file, zipfile.ZipFile(file, "w") as entry:
                    _write(entry, compiled, path.stem, kinds)
                self._written += Path(part).replace(path).stat().st_size
            finally:
                Path(part).unlink(missing_ok=True)
            if self._written > TRIM_AFTER * self.most_bytes:
                self._trim()

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(f'{self.toolchain} {key}'.encode()).hexdigest()}.zip"

    def _trim(self) -> None:
        """Drops the entries that were used longest ago."""
        self._written, entries = 0, []
        for path in (*self.folder.glob("*.zip"), *self.folder.glob("*.part")):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        room = (1 - TRIM_AFTER) * self.most_bytes
        for _, size, path in sorted(entries, reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)


def _write(entry: zipfile.ZipFile, compiled: Any, key: str, kinds: Kinds) -> None:
    document, pieces = pack(compiled, kinds)
    for number, piece in enumerate(pieces):
        entry.writestr(str(number), piece)
    entry.writestr("index.json", json.dumps([key, document]))


def _read(entry: zipfile.ZipFile, key: str, kinds: Kinds) -> Any:
    own_key, document = json.loads(entry.read("index.json"))
    if own_key != key:
        raise ValueError("this is another job's entry")
    return unpack(document, lambda number: entry.read(str(number)), kinds)
