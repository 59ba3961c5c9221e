"""The collected graphs on disk.

planned.txt            the names of the tests to collect
tests.jsonl            a line for each test: its graphs, or why it has none
graphs/DIGEST.tosa     a delegate's TOSA flatbuffer, from before Vela
graphs/DIGEST.npz      the bytes that a test feeds to that delegate, where known
"""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Array = NDArray[Any]
Row = TypeVar("Row", bound=BaseModel)

MODEL_PREFIX = "models::"
NOTHING_DELEGATED = "nothing is delegated"
NOTHING_LOWERED = "the test lowers nothing"


class Delegate(BaseModel, frozen=True):
    graph: str
    tosa_spec: str
    vela_flags: tuple[str, ...] = ()


class Source(BaseModel, frozen=True):
    """One op test or model, and what lowering it gave."""

    name: str
    delegates: tuple[Delegate, ...] = ()
    why_none: str | None = None


@dataclass(frozen=True)
class Corpus:
    directory: Path

    def planned(self) -> list[str]:
        path = self.directory / "planned.txt"
        return path.read_text().splitlines() if path.exists() else []

    def add_planned(self, names: Iterable[str]) -> None:
        all_names = dict.fromkeys([*self.planned(), *names])
        write_whole(self.directory / "planned.txt", "\n".join(all_names).encode())

    def sources(self) -> list[Source]:
        return read_rows(self.directory / "tests.jsonl", Source)

    def add_source(self, source: Source) -> None:
        append_row(self.directory / "tests.jsonl", source)

    def graph(self, digest: str) -> bytes:
        return self._path(digest, ".tosa").read_bytes()

    def add_graph(self, tosa: bytes, inputs: Sequence[Array] | None) -> str:
        """Store a graph. Of the tests that share it, the first with inputs supplies them."""
        digest = hashlib.sha256(tosa).hexdigest()[:16]
        write_whole(self._path(digest, ".tosa"), tosa)
        if inputs is not None and not self._path(digest, ".npz").exists():
            save_arrays(self._path(digest, ".npz"), inputs)
        return digest

    def own_inputs(self, digest: str) -> list[Array] | None:
        path = self._path(digest, ".npz")
        return load_arrays(path) if path.exists() else None

    def _path(self, digest: str, suffix: str) -> Path:
        return self.directory / "graphs" / f"{digest}{suffix}"


def read_rows(path: Path, model: type[Row]) -> list[Row]:
    """Read a JSON Lines file, less a last line that an interruption cut short."""
    if not path.exists():
        return []
    *lines, _unfinished = path.read_bytes().split(b"\n")
    return [model.model_validate_json(line) for line in lines]


def append_row(path: Path, row: BaseModel) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, io.SEEK_END)
            if file.read(1) != b"\n":
                file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(row.model_dump_json(exclude_defaults=True).encode() + b"\n")


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that no reader, and no resumed run, sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def save_arrays(path: Path, arrays: Sequence[Array]) -> None:
    """Save flat bytes, since .npy has no bfloat16; the graph knows the shapes and types."""
    buffer = io.BytesIO()
    np.savez(buffer, *(raw_bytes(array) for array in arrays))
    write_whole(path, buffer.getvalue())


def load_arrays(path: Path) -> list[Array]:
    with np.load(path) as archive:
        return [archive[name] for name in archive.files]
