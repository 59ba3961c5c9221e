"""Makes a checkout of ExecuTorch importable, with no build.

The compiler is Python, and comes from the checkout. The runtime and the kernels come from a wheel.
Each source is linked by itself, so Python keeps its bytecode beside the links: it would take an
edit for no change if the size and the second were the same.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from oprig_workers.toolchains.installed import Checkout

ARM = "backends/arm"
# All that has a hand in compiling for Arm's targets, and in testing that.
PARTS = (ARM, "backends/cortex_m", "backends/test", "backends/transforms", "exir", "version.txt")
# A clone, a copy of the installed package, and where a clone links its package together.
LAYOUTS = (".", "executorch", "src/executorch")
UNUSED_FOLDERS = {"__pycache__", ".git", "third-party"}


def find_sources(folder: Path) -> Path | None:
    return next((folder / inner for inner in LAYOUTS if (folder / inner / ARM).is_dir()), None)


def link_checkout(checkout: Checkout, package: Path) -> None:
    if not (checkout.sources / ARM).is_dir():
        raise FileNotFoundError(f"the checkout {checkout.sources} has no {ARM}")
    parts = [Path(part) for part in PARTS if (checkout.sources / part).exists()]
    sources: dict[Path, Path] = {}
    for part in parts:
        # A build adds schemas and libraries. A module that the checkout lacks must stay away.
        built = (name for name in _files(checkout.built, part) if name.suffix != ".py")
        sources |= dict.fromkeys(built, checkout.built)
        sources |= dict.fromkeys(_files(checkout.sources, part), checkout.sources)
    above = {folder for part in parts for folder in part.parents}
    for folder in above:
        names = (folder / path.name for path in (checkout.built / folder).iterdir())
        rest = {name for name in names if name.name not in UNUSED_FOLDERS} - above - set(parts)
        sources |= dict.fromkeys(rest, checkout.built)
    for folder in {name.parent for name in sources}:
        (package / folder).mkdir(parents=True, exist_ok=True)
    for name, root in sources.items():
        (package / name).symlink_to(root / name)
    # As `seal` does, but with a file that is the same at each start, so that the cache holds.
    if not (package / "__init__.py").exists():
        (package / "__init__.py").symlink_to(Path(__file__).with_name("__init__.py"))


def modules_of(checkout: Checkout) -> set[str]:
    """A process sees the edits to its own files, but has no link to a new one."""
    return {
        f"{folder}/{name}"
        for part in PARTS
        for folder, names in _walk(checkout.sources / part)
        for name in names
        if name.endswith(".py")
    }


def seal(package: Path) -> None:
    """Python would otherwise join it with each other folder of that name on the path."""
    (package / "__init__.py").touch()


def _files(root: Path, part: Path) -> Iterator[Path]:
    if (root / part).is_file():
        yield part
    for folder, names in _walk(root / part):
        inner = Path(folder).relative_to(root)
        yield from (inner / name for name in names)


def _walk(top: Path) -> Iterator[tuple[str, list[str]]]:
    for folder, below, names in os.walk(top, followlinks=True):
        below[:] = [name for name in below if name not in UNUSED_FOLDERS]
        # An editor's swap file is no part of the toolchain.
        yield folder, [name for name in names if not name.startswith(".")]
