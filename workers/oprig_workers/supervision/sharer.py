"""Passes a job's shares to the service, and their results back to the job."""

import threading
from collections.abc import Mapping
from contextlib import suppress

from oprig.errors import OprigError
from oprig.protocol.assignment import Assignment, SharesWanted
from oprig.protocol.result import Result
from oprig_workers.messages.shares import ShareBox, SharesOffered
from oprig_workers.supervision.link import ServiceLink

LOOK_FOR_RESULTS_S, LOOK_FOR_HELPERS_S = 0.2, 1.0


class Sharer:
    """The job never waits for a share, so a request that fails costs only time."""

    def __init__(
        self, link: ServiceLink, assignment: Assignment, box: ShareBox, versions: Mapping[str, str]
    ) -> None:
        self._link, self._assignment, self._box, self._versions = link, assignment, box, versions
        self._thread = threading.Thread(target=self._keep_asking, daemon=True)
        self._offered: SharesOffered | None = None
        self._changed, self._is_over = threading.Event(), False
        self._queued: set[int] = set()
        self._delivered: set[int] = set()

    def tell(self, offered: SharesOffered | None) -> None:
        before = self._offered
        if offered is None and before:
            offered = before.model_copy(update={"stops": {}})
        if offered != before:
            self._offered = offered
            self._changed.set()
            if before is None:
                self._thread.start()

    def close(self) -> None:
        if self._offered:
            self.tell(None)
            self._is_over = True
            self._changed.set()
            self._thread.join()
            # A try of the job on another toolchain must not find what this run has left.
            self._box.empty()

    def _keep_asking(self) -> None:
        while self._offered and (self._queued or not self._is_over):
            was_over = self._is_over
            self._changed.clear()
            self._ask(self._offered)
            if was_over:
                return
            if not self._is_over:
                self._changed.wait(LOOK_FOR_RESULTS_S if self._queued else LOOK_FOR_HELPERS_S)

    def _ask(self, offered: SharesOffered) -> None:
        self._delivered &= offered.stops.keys()
        stops = {at: stop for at, stop in offered.stops.items() if at not in self._delivered}
        wanted = SharesWanted(
            runner=offered.runner,
            program=offered.program,
            stops=stops,
            withdrawn=sorted(self._queued - stops.keys()),
        )
        self._queued |= stops.keys()
        with suppress(OprigError, OSError):
            done = self._link.share(self._assignment, wanted)
            self._queued = set(stops)
            self._box.tell_helpers(done.helpers)
            for start, result in done.results.items():
                self._box.put(start, self._packed(result))
                self._delivered.add(start)

    def _packed(self, result: Result) -> bytes:
        """Samples that other tools have run would make the job's `versions` untrue."""
        if result.call and result.versions == self._versions:
            return b"".join(stack.data for stack in result.call.stacks or ())
        return b""
