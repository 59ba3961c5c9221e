"""Each added toolchain is a folder: a virtual environment, and a file that describes it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from oprig import settings
from oprig.job.toolchains import DEFAULT, NAME
from oprig_workers.messages.loaded import Loaded

MANIFEST = "toolchain.json"


class Checkout(BaseModel):
    sources: Path
    """The folder that holds `backends/arm`."""
    built: Path
    """An installed `executorch`, which has the compiled parts."""


class Manifest(BaseModel):
    """It is written last, so no worker sees a toolchain that is half made."""

    added_at: datetime
    requirements: list[str] = []
    python: Path | None = None
    """The user's own, if it is made from one."""
    checkout: Checkout | None = None
    proven: Loaded | None = None
    """What it said of itself when it passed its first job."""


@dataclass(frozen=True)
class Entry:
    folder: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def packages(self) -> Path:
        """Its own packages. A file there names the folders from which it borrows the rest."""
        return next(self.folder.glob("lib/python*/site-packages"), self.folder / "lib")


def shelf_folder() -> Path:
    folder: Path = settings.TOOLCHAIN_DIR.read() or user_data_path("oprig") / "toolchains"
    return folder


def read_shelf(shelf: Path) -> dict[str, Entry]:
    """Whatever else is in the folder, or cannot be read, is passed over."""
    entries = {}
    with suppress(OSError):
        for folder in sorted(shelf.iterdir()):
            if NAME.fullmatch(folder.name) and folder.name != DEFAULT:
                with suppress(OSError, ValidationError):
                    manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
                    entries[folder.name] = Entry(folder, manifest)
    return entries
