"""Lets a toolchain's Python import the oprig of the worker that starts it."""

import os
import shutil
from collections.abc import Mapping
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from oprig_workers.messages.toolchain_info import TFLITE_ONLY
from oprig_workers.toolchains.checkout import link_checkout
from oprig_workers.toolchains.installed import InstalledToolchain

OWN_PACKAGES = ("oprig", "oprig_pytest", "oprig_service", "oprig_simulators", "oprig_workers")


def environment_for(
    entry: InstalledToolchain, links: Path, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Fills the folder `links` afresh. It comes first on the path, and must outlast the process."""
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir(parents=True)
    _link_oprig(links)
    if checkout := entry.manifest.checkout:
        link_checkout(checkout, links / "executorch")
    first = {"PYTHONPATH": [links, entry.packages], "PATH": [entry.python.parent]}
    own = {TFLITE_ONLY: entry.manifest.tflite_only or ""}
    return (
        dict(inherited)
        | own
        | {
            name: os.pathsep.join(filter(None, [*map(str, folders), inherited.get(name)]))
            for name, folders in first.items()
        }
    )


def _link_oprig(links: Path) -> None:
    """Links each package, as the folder that holds them may hold another toolchain too."""
    for name in OWN_PACKAGES:
        spec = find_spec(name)
        assert spec is not None
        assert spec.origin is not None
        (links / name).symlink_to(Path(spec.origin).parent)
    own = distribution("oprig")
    (info := links / f"oprig-{own.version}.dist-info").mkdir()
    for name in ("METADATA", "entry_points.txt"):
        (info / name).write_text(own.read_text(name) or "", encoding="utf-8")
