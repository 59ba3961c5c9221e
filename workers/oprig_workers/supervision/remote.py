"""Joins a worker to a service, from any machine."""

import ctypes
import logging
import re
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from oprig.errors import Unreachable
from oprig.protocol.records import Offer
from oprig_workers.supervision.link import ServiceLink
from oprig_workers.supervision.queue_notifier import QueueNotifier
from oprig_workers.supervision.worker import Worker
from oprig_workers.toolchains.pool import ToolchainPool

PR_SET_DUMPABLE = 4

log = logging.getLogger("oprig")


def join_lab(
    url: str,
    redis_url: str | None,
    token: str | None,
    memory_limit_mib: int,
    alive_file: Path | None,
) -> None:
    if sys.platform == "linux":
        # The child has the same user, and could otherwise read the token from /proc.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
    host = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0])[:60]
    name = f"{host}-{secrets.token_hex(3)}"
    link, notifier = (
        ServiceLink(url, name, token, alive_file),
        QueueNotifier(redis_url) if redis_url else None,
    )

    def idle(offers: Sequence[Offer]) -> bool:
        return notifier is not None and notifier.wait(offers)

    # A wrong token or release should be said now, and not after the toolchain has loaded.
    with suppress(Unreachable):
        link.greet()
    log.info("worker %s is loading the toolchain", name)
    with (
        tempfile.TemporaryDirectory(prefix="oprig-worker-", ignore_cleanup_errors=True) as folder,
        closing(
            ToolchainPool(Path(folder), memory_limit_mib, secrets=(token, redis_url, url))
        ) as pool,
    ):
        worker = Worker(link, pool, idle)

        def drain(*_: object) -> None:
            if worker.draining or not worker.busy:
                sys.exit()
            worker.draining = True
            log.info("finishing the job in hand; a second signal gives it back")

        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, drain)
        try:
            worker.work()
        finally:
            link.leave()
