"""Reports the versions of this toolchain's tools."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from oprig.job.toolchains import TOOLS

# People edit these in a checkout, and the version then stays the same.
EDITED = ("executorch.backends.arm", "executorch.backends.transforms", "executorch.exir")


def versions() -> dict[str, str]:
    found = {}
    for tool in TOOLS:
        with suppress(PackageNotFoundError):
            found[tool] = version(tool)
    if own := _version_of_checkout():
        found |= {"executorch": own, "executorch-runtime": found["executorch"]}
    if find_spec("executorch"):
        found["executorch-sources"] = _digest(EDITED, "*.py")
    return found | {"vela-config": _digest(["ethosu.config_files"], "*.ini")}


def _version_of_checkout() -> str | None:
    """Only a checkout has this file. The installed version is then that of the compiled parts."""
    spec = find_spec("executorch")
    for folder in (spec and spec.submodule_search_locations) or []:
        with suppress(OSError):
            return Path(folder, "version.txt").read_text().strip()
    return None


def _digest(packages: Sequence[str], pattern: str) -> str:
    digest = hashlib.sha256()
    for spec in filter(None, map(find_spec, packages)):
        for folder in map(Path, spec.submodule_search_locations or []):
            for path in sorted(folder.rglob(pattern)):
                if "test" not in path.relative_to(folder).parts:
                    digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
