"""A warm toolchain, replaced whenever it is lost, and one job on it."""

import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from oprig.extras import how_to_install
from oprig.hosting.exits import describe_exit
from oprig.hosting.secrets import without_secrets
from oprig.job.limits import MIB
from oprig.job.targets import RUNNERS
from oprig.protocol.assignment import Registration
from oprig.protocol.records import Offer
from oprig.rules.verdict import Finding, one_line
from oprig_workers.messages import transcript
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.progress import CRASH_CAUSES, Order, Progress, Stage
from oprig_workers.supervision.child import Child
from oprig_workers.supervision.stopwatch import LONGEST_LOOK_S, LOOK_S, Stopwatch

START_S = 600
LONGEST_STOP_S = 15
LEAST_FREE_BYTES = 2**20
# These come from outside, as when memory runs out, and say nothing of the job.
OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

Count = Callable[[int], None]
"""Is told how many of a job's samples are done."""


class Toolchain:
    def __init__(
        self, folder: Path, memory_limit_mib: int, secrets: Sequence[str | None] = ()
    ) -> None:
        self._environment = without_secrets(*secrets)
        self.job_folder = JobFolder.of_worker(folder)
        self._folder = folder
        self._memory_limit_mib = memory_limit_mib
        self._loaded_bytes = 0
        self._child: Child | None = None
        self._registration: Registration | None = None

    @property
    def versions(self) -> dict[str, str]:
        return self._registration.versions if self._registration else {}

    def warm_up(self) -> Registration:
        """Have a process ready, and say what it offers."""
        known = self._registration
        if self._child and known and (self._child.alive or not known.versions):
            return known
        while (registration := self._start()) is None:
            time.sleep(1)
        self._registration = registration.model_copy(
            update={"host": socket.gethostname(), "pid": os.getpid()}
        )
        return self._registration

    def run(
        self,
        order: Order,
        timeout_s: float,
        over: threading.Event,
        count: Count = lambda done: None,
    ) -> Facts:
        """Do the job whose files are in `job_folder`, unless `over` is set first."""
        self.warm_up()
        assert self._child is not None
        started = time.monotonic()
        self._child.send(order.model_dump_json())
        last = self._watch(self._child, timeout_s, over, count)
        if last.spent or not last.finished:
            self.close()
        if last.stale:
            return self.run(order, timeout_s, over, count)
        facts = last.facts + Facts(timings={"total": time.monotonic() - started})
        if facts.findings and shutil.disk_usage(self._folder).free < LEAST_FREE_BYTES:
            # A tool that cannot write fails in ways that look like its own.
            full = Finding("lab", "the worker's disk is full")
            return facts.model_copy(update={"findings": [full]})
        return facts

    def close(self) -> None:
        if self._child:
            self._child.kill()

    def _start(self) -> Registration | None:
        self.close()
        self._child = child = Child(self._folder, self._environment)
        watch = Stopwatch()
        try:
            while watch.ran_s < START_S:
                if message := child.receive(LOOK_S):
                    self._loaded_bytes = child.resident_bytes()
                    return Registration.model_validate_json(message)
                watch.look(stopped=False)
        except EOFError:
            if -child.exit_status() in OUTSIDE_SIGNALS:
                return None
        child.kill()
        return _without_toolchain(child.log)

    def _watch(
        self, child: Child, timeout_s: float, over: threading.Event, count: Count
    ) -> Progress:
        last, watch = Progress(), Stopwatch()
        while not (last.finished or over.is_set()):
            try:
                update = child.receive(max(0, min(LOOK_S, timeout_s - watch.ran_s)))
            except EOFError:
                log = transcript.tail(self.job_folder.log)
                death = explain_death(child.exit_status(), last.stage, log)
                return Progress(facts=last.cut_short(death))
            watch.look(stopped=not update and child.stopped())
            if update:
                last = Progress.model_validate_json(update)
                if last.samples_done is not None:
                    count(last.samples_done)
            elif reason := self._reason_to_stop(child, last.stage, watch, timeout_s):
                return Progress(facts=last.cut_short(reason))
        if watch.paused_s < LONGEST_LOOK_S:
            return last
        # The toolchain times its tools by a clock that ran on.
        paused = Finding("lab", f"the worker was paused for {watch.paused_s:.0f} s")
        findings = [paused if f.cause == "timeout" else f for f in last.facts.findings]
        facts = last.facts.model_copy(update={"findings": findings})
        return last.model_copy(update={"facts": facts})

    def _reason_to_stop(
        self, child: Child, stage: Stage, watch: Stopwatch, timeout_s: float
    ) -> Finding | None:
        if watch.stopped_s >= LONGEST_STOP_S:
            return Finding("lab", f"the toolchain was paused in the stage {stage}, and stayed so")
        if watch.ran_s >= timeout_s:
            return Finding(
                "timeout", f"still in the stage {stage} after {timeout_s:g} s (timeout_s)"
            )
        if child.resident_bytes() > self._memory_limit_mib * MIB:
            limit = f"this worker's {self._memory_limit_mib:,} MiB (--memory-limit-mib)"
            if self._loaded_bytes > self._memory_limit_mib * MIB:
                return Finding("lab", f"the toolchain alone needs more than {limit}")
            # Another attempt would only grow as large.
            message = f"the job is too large: the stage {stage} needs more than {limit}"
            return Finding("invalid_job", message)
        return None


def explain_death(status: int, stage: Stage, log: str) -> Finding:
    message = f"the toolchain {describe_exit(status)} in the stage {stage}"
    if -status in OUTSIDE_SIGNALS:
        return Finding("lab", f"{message}; the machine may be short of memory")
    last_words = [line for line in transcript.complaints(log) if "Fatal Python" not in line][-1:]
    return Finding(CRASH_CAUSES[stage], ": ".join([message, *last_words]))


def _without_toolchain(log: Path) -> Registration:
    """Register all the same: jobs then learn what is wrong, and do not wait for ever."""
    last_line = transcript.tail(log).strip().rpartition("\n")[2]
    reason = one_line(f"the toolchain does not load ({last_line}); {how_to_install('worker')}")
    offers = [
        Offer(family=family, runner=runner, executes=executes, reason=reason)
        for family, row in RUNNERS.items()
        for runner, executes in row.items()
    ]
    return Registration(pid=os.getpid(), offers=offers, versions={})
