"""Adds a toolchain, whole or not at all, and removes one."""

import fcntl
import hashlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

from packaging.utils import canonicalize_name

from oprig.cli.known_tflite import known_tflite
from oprig.errors import InvalidRequest, ServiceError
from oprig.hosting.memory import MOST_FOR_A_JOB_MIB
from oprig.job.known import KNOWN_JOB
from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig.job.toolchains import DEFAULT, check_name
from oprig.spelling import unknown
from oprig_workers.messages.progress import JobRequest
from oprig_workers.messages.toolchain_info import ToolchainInfo
from oprig_workers.toolchains import environment
from oprig_workers.toolchains.environment import NotAdded, Report
from oprig_workers.toolchains.installed import (
    MANIFEST,
    Checkout,
    InstalledToolchain,
    Manifest,
    read_installed,
)
from oprig_workers.toolchains.sources import Sources
from oprig_workers.toolchains.toolchain import Toolchain

# It marks a folder as ours, so that no other is ever deleted. Whoever changes the folder locks it.
MARK = ".oprig-toolchain"


def add(folder: Path, name: str, sources: Sources, tell: Report) -> InstalledToolchain:
    manifest = Manifest(
        added_at=datetime.now(UTC),
        requirements=list(map(str, sources.requirements)),
        python=sources.python,
    )
    entry = InstalledToolchain(folder / _checked(name), manifest)
    with _new_folder(entry.folder):
        environment.create(entry, sources.python or Path(sys.executable), tell)
        for requirements in sources.installs():
            environment.install(entry, requirements, tell)
        if sources.checkout:
            built = environment.installed_executorch(entry)
            manifest.checkout = Checkout(sources=sources.checkout, built=built)
        manifest.proven = _prove_or_narrow(entry, sources, tell)
        (part := entry.folder / f"{MANIFEST}.part").write_text(manifest.model_dump_json(indent=2))
        part.replace(entry.folder / MANIFEST)
    return entry


def remove(root: Path, name: str) -> None:
    """Neither a checkout nor a Python that it was made from is touched."""
    folder = root / _checked(name)
    if not (folder / MARK).exists():
        raise InvalidRequest.at((), unknown("toolchain", name, read_installed(root)))
    try:
        with _locked(folder):
            _empty(folder)
            shutil.rmtree(folder)
    except OSError as error:
        raise ServiceError(f"cannot remove {folder}: {error.strerror}") from None


def _checked(name: str) -> str:
    if name == DEFAULT:
        raise InvalidRequest.at((), f"`{DEFAULT}` is the toolchain that is installed beside oprig")
    try:
        return check_name(name)
    except ValueError as error:
        raise InvalidRequest.at((), str(error)) from None


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    """If the block fails, the folder is removed, with each one above that was made for it."""
    try:
        made = [above for above in folder.parents if not above.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / MARK).exists() and any(folder.iterdir()):
            raise InvalidRequest.at((), f"{folder} is in the way, and is no toolchain")
        with _locked(folder):
            if (folder / MANIFEST).exists():
                remedy = f"`oprig toolchain remove {folder.name}` makes room"
                raise InvalidRequest.at((), f"there is a toolchain `{folder.name}`; {remedy}")
            try:
                # An earlier try may have been killed outright.
                _empty(folder)
                yield
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                with suppress(OSError):
                    for above in made:
                        above.rmdir()
                raise
    except OSError as error:
        raise NotAdded(f"cannot make {folder}: {error.strerror or error}") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / MARK).open("a") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another command is at work on the toolchain `{folder.name}`"
            raise InvalidRequest.at((), message) from None
        yield


def _empty(folder: Path) -> None:
    # First, so that workers stop offering it.
    (folder / MANIFEST).unlink(missing_ok=True)
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != MARK:
            path.unlink()


def _prove_or_narrow(entry: InstalledToolchain, sources: Sources, tell: Report) -> ToolchainInfo:
    """Vendors pin a Vela that is too old for ExecuTorch's TOSA. It still serves `.tflite` files."""
    names = {canonicalize_name(requirement.name) for requirement in sources.requirements}
    try:
        return _prove(entry, tell)
    except NotAdded as error:
        if "ethos-u-vela" not in names or "executorch" in names or sources.checkout:
            raise
        tell(f"ExecuTorch does not work with this Vela: {error}")
    entry.manifest.tflite_only = (
        f"the toolchain `{entry.name}` is for .tflite models alone, "
        "as ExecuTorch does not work with its Vela"
    )
    return _prove(entry, tell)


def _prove(entry: InstalledToolchain, tell: Report) -> ToolchainInfo:
    with (
        tempfile.TemporaryDirectory(prefix="oprig-proof-") as folder,
        closing(Toolchain(Path(folder), MOST_FOR_A_JOB_MIB, entry=entry)) as toolchain,
        toolchain.job_folder.in_use() as files,
    ):
        tell("loading it")
        toolchain.warm_up(time.monotonic())
        if toolchain.failure:
            lacking = "ModuleNotFoundError" in toolchain.failure.reason
            raise NotAdded(
                toolchain.failure.reason + ("; --with adds a package" if lacking else "")
            )
        loaded, subject = toolchain.loaded, KNOWN_JOB
        assert loaded is not None
        if entry.manifest.tflite_only or not {"executorch", "torch"} <= loaded.versions.keys():
            tell("without ExecuTorch and torch, it is for .tflite models alone")
            digest = hashlib.sha256(model := known_tflite()).hexdigest()
            (files.blobs / digest).write_bytes(model)
            subject = {"program": {"blob": digest, "format": "tflite"}}
        job = Job.parse(subject | {"target": "ethos-u55", "runner": "numpy", "cache": False})
        tell(f"proving it on a small job for {job.canonical_target.name}")
        order = JobRequest(job=job.to_json(), limits=Limits(), offers=loaded.offers)
        result = toolchain.conclude(job, toolchain.run(order, job.timeout_s, Event()))
    if result.verdict != "pass":
        outcome = f"{result.verdict}/{result.cause}: {result.message}"
        raise NotAdded(f"the toolchain `{entry.name}` fails its first job, {outcome}")
    return loaded
