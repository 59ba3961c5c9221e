"""Watches the toolchain's actual files, as a version says nothing of a pass that was edited."""

import hashlib
import math
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

# All that has a hand in a program or a reference output.
PACKAGES = (
    "executorch",
    "ethosu",
    "torch",
    "torchao",
    "tosa_serializer",
    "flatbuffers",
    "numpy",
    "ml_dtypes",
    "model_converter",
    "oprig",
    "oprig_simulators",
    "oprig_workers",
)
OF_TORCH = ("executorch", "torch", "torchao")
# The ones that people work on while a service is running.
WATCHED = ("executorch", "ethosu", "torchao")
# In these, a file may be read or imported in the middle of any job, as Vela's `vela.ini` is.
READ_LATE = re.compile(r"/(ethosu|executorch/(exir|schema|backends/(arm|transforms)))/")
UNUSED_FOLDERS = {"__pycache__", ".git", "include", "test", "tests", "third-party"}
# The variables that choose a tool, change how PyTorch traces, or change the order of its sums.
SETTINGS = re.compile(
    r"FLATC_EXECUTABLE|MODEL_CONVERTER_.*|(PY)?TORCH.*|(ATEN|DNNL|ONEDNN|MKL)_.*|OMP_NUM_THREADS"
)
# The ones that name a program, and the one that names a folder of libraries.
TOOLS = ("FLATC_EXECUTABLE", "MODEL_CONVERTER_PATH")
LIBRARIES = "MODEL_CONVERTER_LIB_DIR"
LOOK_LASTS_S = 1.0

Stamp = tuple[int, int]


class Files:
    """Make this before the toolchain is imported, so that no edit can fall between the two."""

    def __init__(self, *, without_torch: bool = False) -> None:
        self._settings = sorted(item for item in os.environ.items() if SETTINGS.fullmatch(item[0]))
        packages = [name for name in PACKAGES if not (without_torch and name in OF_TORCH)]
        roots = [root for name in packages for root in _roots_of(name)]
        self._names = {path: path.removeprefix(root) for root in roots for path in _files_in(root)}
        packaged = list(self._names)
        outside = list(_outside_tools())
        self._stamps = {path: _stamp(path) for path in (*packaged, *outside)}
        self._read_late = {*filter(READ_LATE.search, packaged), *outside}
        self._in_use = self._read_late
        self._modules_seen = 0
        self._looked_at = -math.inf

    @property
    def digest(self) -> str:
        # Not by their whole paths: each worker links a toolchain's files into a folder of its own.
        named = (repr((self._names.get(path, path), stamp)) for path, stamp in self._stamps.items())
        state = sorted(named), self._settings
        return hashlib.sha256(repr(state).encode()).hexdigest()

    def edited(self, before: float | None = None) -> bool:
        """Says whether a module in memory, or a file that a job may read, has changed on disk.

        To look takes longer than a small job. So one look serves, for a moment, all the jobs that
        were sent before it.
        """
        now = time.monotonic()
        if before is not None and before < self._looked_at > now - LOOK_LASTS_S:
            return False
        self._looked_at = now
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            watched = (m for n, m in list(sys.modules.items()) if n.partition(".")[0] in WATCHED)
            paths = (vars(module).get("__file__") for module in watched if module)
            self._in_use = self._read_late | {path for path in paths if path in self._stamps}
        return any(_stamp(path) != self._stamps[path] for path in self._in_use)


def _outside_tools() -> Iterator[str]:
    named = filter(None, (shutil.which(os.environ.get(name, "")) for name in TOOLS))
    folder = os.environ.get(LIBRARIES)
    # Jobs run in folders of their own.
    for path in (*map(Path, named), *(Path(folder).glob("*") if folder else ())):
        yield str(path.absolute())


def _roots_of(package: str) -> list[str]:
    spec = find_spec(package)
    return list((spec and spec.submodule_search_locations) or [])


def _files_in(root: str) -> Iterator[str]:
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
