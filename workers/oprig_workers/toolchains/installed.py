"""Each added toolchain is a folder: a virtual environment, and a file that describes it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from oprig import settings
from oprig.job.toolchains import DEFAULT, NAME
from oprig_workers.messages.toolchain_info import ToolchainInfo

MANIFEST = "toolchain.json"


class Checkout(BaseModel):
    sources: Path
    """This folder holds `backends/arm`."""
    built: Path
    """This is an installed `executorch`, which has the compiled parts."""


class Manifest(BaseModel):
    """It is written last, so no worker sees a toolchain that is half made."""

    added_at: datetime
    requirements: list[str] = []
    python: Path | None = None
    """This is the user's own Python, if the toolchain is made from one."""
    checkout: Checkout | None = None
    tflite_only: str | None = None
    """This says why its ExecuTorch is not used, as when it cannot work with an old Vela."""
    proven: ToolchainInfo | None = None
    """The toolchain reported this when it passed its first job."""


@dataclass(frozen=True)
class InstalledToolchain:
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
        """Its own packages are here. A file there names the folders that it borrows from."""
        return next(self.folder.glob("lib/python*/site-packages"), self.folder / "lib")


def toolchains_folder() -> Path:
    folder: Path = settings.TOOLCHAIN_DIR.read() or user_data_path("oprig") / "toolchains"
    return folder


def read_installed(root: Path) -> dict[str, InstalledToolchain]:
    """Whatever else is in the folder, or cannot be read, is passed over."""
    entries = {}
    with suppress(OSError):
        for folder in sorted(root.iterdir()):
            if NAME.fullmatch(folder.name) and folder.name != DEFAULT:
                with suppress(OSError, ValidationError):
                    manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
                    entries[folder.name] = InstalledToolchain(folder, manifest)
    return entries
