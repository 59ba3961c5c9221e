"""Compiled programs and their reference outputs, on disk. A verdict is never kept."""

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

import numpy as np
import torch
from platformdirs import user_cache_path

from oprig.job import Job
from oprig.result import HostOp
from oprig_workers.arrays import Array, numpy_dtype
from oprig_workers.compiling.build import Build, Compiled, Source
from oprig_workers.judging.grid import Grid

DEFAULT_MIB = 2048
# Any other field is part of the key, so a new one cannot be forgotten.
NO_BEARING = {
    *("name", "labels", "priority", "timeout_s", "cache", "xfail"),
    *("runner", "cross_check", "measure_cycles", "tolerance", "expect"),
    *("measure_noise", "explain", "keep_values"),
}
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
        folder = os.environ.get("OPRIG_CACHE_DIR") or user_cache_path("oprig")
        size = os.environ.get("OPRIG_CACHE_MIB") or str(DEFAULT_MIB)
        if not size.isdecimal():
            raise SystemExit(f"OPRIG_CACHE_MIB is {size!r}, and should be a whole number")
        # PyTorch's sums depend on the processor's vector width.
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        programs = Path(folder).expanduser().resolve() / "programs"
        return cls(programs, int(size) * 2**20, f"{toolchain} {processor}")

    def get(self, job: Job) -> Compiled | None:
        if not (job.cache and self.most_bytes):
            return None
        path = self._path(job)
        # Each member of a zip file has a checksum. Whatever is wrong, compiling mends it.
        with suppress(Exception), zipfile.ZipFile(path) as entry:
            compiled = _read(entry, path.stem)
            with suppress(OSError):
                os.utime(path)
            return compiled
        return None

    def put(self, job: Job, compiled: Compiled) -> None:
        if not self.most_bytes:
            return
        path = self._path(job)
        # A full or read-only disk costs only the next job's time.
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            handle, part = tempfile.mkstemp(".part", dir=self.folder)
            try:
                with os.fdopen(handle, "wb") as file, zipfile.ZipFile(file, "w") as entry:
                    _write(entry, compiled, path.stem)
                self._written += Path(part).replace(path).stat().st_size
            finally:
                Path(part).unlink(missing_ok=True)
            if self._written > TRIM_AFTER * self.most_bytes:
                self._trim()

    def _path(self, job: Job) -> Path:
        fields = job.model_dump(mode="json", exclude=NO_BEARING)
        key = json.dumps([self.toolchain, fields], sort_keys=True)
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.zip"

    def _trim(self) -> None:
        """Drop the entries that were used longest ago."""
        self._written, entries = 0, []
        for path in (*self.folder.glob("*.zip"), *self.folder.glob("*.part")):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        room = (1 - TRIM_AFTER) * self.most_bytes
        for _, size, path in sorted(entries, reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)


def _write(entry: zipfile.ZipFile, compiled: Compiled, key: str) -> None:
    def member(data: bytes) -> str:
        entry.writestr(name := str(len(entry.filelist)), data)
        return name

    def arrays(values: list[Array]) -> list[Any]:
        return [(member(array.tobytes()), array.dtype.name, array.shape) for array in values]

    build = compiled.build
    index = {
        "key": key,
        "pte": member(build.pte),
        "aten_ops": build.aten_ops,
        "edge_ops": build.edge_ops,
        "host_ops": [host_op.model_dump() for host_op in build.host_ops],
        "sources": [(member(b), member(s.tosa), s.estimates) for b, s in build.sources.items()],
        "original": arrays(compiled.original),
        "quantized": arrays(compiled.quantized),
        "grids": compiled.grids,
    }
    entry.writestr("index.json", json.dumps(index))


def _read(entry: zipfile.ZipFile, key: str) -> Compiled:
    def arrays(rows: list[Any]) -> list[Array]:
        return [np.frombuffer(entry.read(n), numpy_dtype(t)).reshape(shape) for n, t, shape in rows]

    index = json.loads(entry.read("index.json"))
    if index["key"] != key:
        raise ValueError("this is another job's entry")
    build = Build(
        entry.read(index["pte"]),
        index["aten_ops"],
        index["edge_ops"],
        [HostOp(**host_op) for host_op in index["host_ops"]],
        {entry.read(b): Source(entry.read(t), figures) for b, t, figures in index["sources"]},
    )
    grids = [grid and Grid(*grid) for grid in index["grids"]]
    return Compiled(build, arrays(index["original"]), arrays(index["quantized"]), grids)
