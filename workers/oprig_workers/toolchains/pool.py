"""A worker offers all its toolchains, and keeps a few of them loaded."""

import os
import socket
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from oprig import settings
from oprig.hosting.memory import usable_mib, usual_warm
from oprig.job.targets import BACKENDS, SELF_CONTAINED
from oprig.job.toolchains import DEFAULT
from oprig.protocol.assignment import Registration
from oprig.protocol.records import Offer
from oprig_workers.messages.folder import JobFolder
from oprig_workers.toolchains.installed import InstalledToolchain, read_installed, toolchains_folder
from oprig_workers.toolchains.toolchain import Toolchain

# For so long a worker passes over jobs for which it would have to drop a toolchain and load one.
STAY_S = 60
# Whether these runners are there depends on a toolchain's packages, and not on the machine.
IN_PACKAGES = (*SELF_CONTAINED, "vulkan")


class ToolchainPool:
    def __init__(
        self, folder: Path, memory_limit_mib: int, secrets: Sequence[str | None] = ()
    ) -> None:
        self.job_folder = JobFolder.of_worker(folder)
        self._making = folder, memory_limit_mib, secrets
        self._installed_in = toolchains_folder()
        self._most_warm: int = settings.WARM_TOOLCHAINS.read() or usual_warm(usable_mib())
        self._first: str = settings.FIRST_TOOLCHAIN.read() or DEFAULT
        self._toolchains = {DEFAULT: Toolchain(*self._making)}
        self._warm: list[Toolchain] = []
        """The one that was used last comes last."""
        self._stay_until = 0.0
        self._looking = threading.Lock()
        self.rescan()

    def rescan(self) -> None:
        """Any thread may call this."""
        with self._looking:
            self._toolchains = {DEFAULT: self._toolchains[DEFAULT]} | {
                name: self._toolchain_of(entry)
                for name, entry in read_installed(self._installed_in).items()
            }

    def warm_up(self) -> None:
        """Keeps a toolchain ready. The last one used is the likeliest to be wanted."""
        self._drop_removed()
        if self._warm:
            self._load(self._warm[-1], asked_at=0)
        for name in (self._first, DEFAULT):
            if not self._warm:
                self.take(name, asked_at=0)

    def take(self, name: str, asked_at: float, *, with_torch: bool = False) -> Toolchain | None:
        """Loads it, unless that has failed since `asked_at`. Returns None for an unknown name."""
        if name != DEFAULT:
            self.rescan()
        if toolchain := self._toolchains.get(name):
            self._drop_removed()
            if with_torch:
                toolchain.need_torch()
            self._load(toolchain, asked_at)
        return toolchain

    @property
    def ready(self) -> bool:
        return bool(self._warm) and self._warm[-1].alive

    def would_stay(self) -> bool:
        """Now and then it says no, so that no toolchain's jobs wait for all of another's."""
        if stay := time.monotonic() < self._stay_until:
            return len(self._warm) >= self._most_warm
        self._stay_until = time.monotonic() + STAY_S
        return stay

    def registration(self) -> Registration:
        """Any thread may ask for this."""
        toolchains, warm = self._toolchains, list(self._warm)
        seen = [*warm[::-1], *toolchains.values()]
        witness = next((one.loaded.offers for one in seen if one.loaded), [])
        return Registration(
            host=socket.gethostname(),
            pid=os.getpid(),
            offers=[
                offer.model_copy(update={"toolchain": name, "warm": toolchain in warm})
                for name, toolchain in toolchains.items()
                for offer in _offers(toolchain, witness)
            ],
            versions=toolchains[DEFAULT].versions,
            toolchains={name: toolchain.versions for name, toolchain in toolchains.items()},
        )

    def close(self) -> None:
        for toolchain in {*self._warm, *self._toolchains.values()}:
            toolchain.close()

    def _load(self, toolchain: Toolchain, asked_at: float) -> None:
        others = [other for other in self._warm if other is not toolchain]
        cold = toolchain not in self._warm
        if cold and toolchain.failed_since(asked_at):
            return
        while len(others) >= self._most_warm:
            others.pop(0).close()
        self._warm = [*others, toolchain]
        if not toolchain.warm_up(asked_at):
            self._warm = others
        if cold:
            self._stay_until = time.monotonic() + STAY_S

    def _toolchain_of(self, entry: InstalledToolchain) -> Toolchain:
        """A toolchain that was removed, and added again under its name, counts as another."""
        known = self._toolchains.get(entry.name)
        return known if known and known.entry == entry else Toolchain(*self._making, entry=entry)

    def _drop_removed(self) -> None:
        present = self._toolchains.values()
        for toolchain in self._warm:
            if toolchain not in present:
                toolchain.close()
        self._warm = [toolchain for toolchain in self._warm if toolchain in present]


def _offers(toolchain: Toolchain, witness: list[Offer]) -> list[Offer]:
    """A toolchain that was never loaded here has the boards and FVPs that others have found."""
    if toolchain.loaded:
        return toolchain.loaded.offers
    if toolchain.entry or toolchain.failure is None:
        proven = toolchain.entry and toolchain.entry.manifest.proven
        # Where nothing is known, it gets its jobs, and says itself what it lacks.
        hoped = [offer.model_copy(update={"reason": None, "lacks": {}}) for offer in witness]
        own = {
            (offer.family, offer.runner): offer for offer in (proven.offers if proven else hoped)
        }
        boards = {(o.family, o.runner): o for o in witness if o.runner not in IN_PACKAGES}
        return list((own | boards).values())
    # The worker registers all the same: jobs then learn what is wrong, and do not wait for ever.
    return [
        Offer(family=family, runner=runner, executes=executes, reason=toolchain.failure.reason)
        for family, row in BACKENDS.items()
        for runner, executes in row.runners.items()
    ]
