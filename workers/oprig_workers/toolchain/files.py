"""The toolchain's actual files. A version says nothing of a pass that someone has edited."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

# All that has a hand in a program or a reference output.
PACKAGES = (
    "executorch",
    "ethosu",
    "torch",
    "torchao",
    "tosa_serializer",
    "flatbuffers",
    "numpy",
    "model_converter",
    "oprig",
    "oprig_workers",
)
# The ones that people work on while a service is running.
WATCHED = ("executorch", "ethosu", "torchao")
UNUSED_FOLDERS = {"__pycache__", ".git", "include", "test", "tests", "third-party"}

Stamp = tuple[int, int]


class Files:
    """Make this before the toolchain is imported, so that no edit can fall between the two."""

    def __init__(self) -> None:
        self._stamps = {path: _stamp(path) for name in PACKAGES for path in _files_of(name)}
        self._loaded: list[str] = []
        self._modules_seen = 0

    @property
    def digest(self) -> str:
        converter = _stamp(os.environ.get("MODEL_CONVERTER_PATH", ""))
        return hashlib.sha256(repr((sorted(self._stamps.items()), converter)).encode()).hexdigest()

    def edited(self) -> bool:
        """Whether a module in memory is no longer the one on disk."""
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            watched = (m for n, m in list(sys.modules.items()) if n.partition(".")[0] in WATCHED)
            paths = (vars(module).get("__file__") for module in watched if module)
            self._loaded = [path for path in paths if path in self._stamps]
        return any(_stamp(path) != self._stamps[path] for path in self._loaded)


def _files_of(package: str) -> Iterator[str]:
    spec = find_spec(package)
    for root in (spec and spec.submodule_search_locations) or []:
        # A checkout of ExecuTorch links its packages into place.
        for folder, below, names in os.walk(root, followlinks=True):
            below[:] = [name for name in below if name not in UNUSED_FOLDERS]
            yield from (f"{folder}{os.sep}{name}" for name in names)


def _stamp(path: str) -> Stamp | None:
    with suppress(OSError):
        # The change time cannot be set back, as the modification time can.
        status = os.stat(path)  # noqa: PTH116 (a Path for each of 10,000 files is slow)
        return status.st_size, status.st_ctime_ns
    return None
