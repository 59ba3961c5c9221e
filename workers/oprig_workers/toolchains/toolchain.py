"""Runs one job at a time on a warm toolchain, and replaces its process whenever that is lost."""

import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from oprig.extras import how_to_install
from oprig.hosting.exits import describe_exit
from oprig.hosting.secrets import without_secrets
from oprig.job.limits import MIB
from oprig.job.schema import Job
from oprig.job.toolchains import DEFAULT
from oprig.protocol.findings import Finding
from oprig.protocol.result import Result
from oprig.rules.verdict import one_line
from oprig.settings import WITHOUT_TORCH
from oprig_workers.messages import transcript
from oprig_workers.messages.failures import OUTSIDE_SIGNALS, explain_death
from oprig_workers.messages.folder import JobFolder
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import JobRequest, Progress, Stage
from oprig_workers.messages.toolchain_info import ToolchainInfo
from oprig_workers.toolchains.checkout import modules_of
from oprig_workers.toolchains.child_process import ChildProcess
from oprig_workers.toolchains.installed import InstalledToolchain
from oprig_workers.toolchains.launch import environment_for
from oprig_workers.toolchains.stopwatch import LONGEST_LOOK_S, LOOK_S, Stopwatch

START_S = 600
LONGEST_STOP_S = 15
LEAST_FREE_BYTES = 2**20
PLACE = re.compile(r'^  File "(/.+)", line (\d+)', re.MULTILINE)

Report = Callable[[Progress], None]
"""This is told a job's stage, and how many of its samples are done."""


class LoadFailure(NamedTuple):
    reason: str
    log: str
    began: float
    """The try was made then, on the clock of `time.monotonic`."""


class Toolchain:
    """An added toolchain has an `entry`, and the default one has none."""

    def __init__(
        self,
        folder: Path,
        memory_limit_mib: int,
        secrets: Sequence[str | None] = (),
        entry: InstalledToolchain | None = None,
    ) -> None:
        self.entry = entry
        self.name = entry.name if entry else DEFAULT
        self.job_folder = JobFolder.of_worker(folder)
        self.loaded: ToolchainInfo | None = None
        """It reported this when it last loaded."""
        self.failure: LoadFailure | None = None
        """This says why it did not load at the last try."""
        self._environment = without_secrets(*secrets)
        self._folder = folder
        self._memory_limit_mib = memory_limit_mib
        self._loaded_bytes = 0
        self._linked: set[str] = set()
        self._child: ChildProcess | None = None

    @property
    def versions(self) -> dict[str, str]:
        known = self.loaded or (self.entry.manifest.proven if self.entry else None)
        return known.versions if known else {}

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.alive

    def failed_since(self, moment: float) -> bool:
        return self.failure is not None and self.failure.began >= moment

    def need_torch(self) -> None:
        if self._environment.pop(WITHOUT_TORCH, None):
            self.close()

    def warm_up(self, asked_at: float = 0) -> bool:
        """Keeps a process ready. A failure from before `asked_at` may have been fixed since."""
        while not self.alive and not self.failed_since(asked_at):
            self._start()
        return self.failure is None

    def conclude(self, job: Job, found: PartialResult) -> Result:
        loaded = None if self.failure else self.loaded
        result = found.conclude(job, loaded.versions if loaded else {})
        compiled = job.program is None and job.out is None
        shortcuts = loaded.shortcuts if loaded and compiled else []
        return result.model_copy(update={"toolchain": self.name, "shortcuts": shortcuts})

    def run(
        self,
        request: JobRequest,
        timeout_s: float,
        over: threading.Event,
        tell: Report = lambda progress: None,
    ) -> PartialResult:
        """Does the job whose files are in `job_folder`, unless `over` is set first."""
        if self._modules() != self._linked:
            self.close()
        self.warm_up()
        if self.failure:
            self.job_folder.log.write_text(self.failure.log)
            return PartialResult(findings=[Finding("no_runner", self.failure.reason)])
        assert self._child is not None
        started = time.monotonic()
        self._child.send(request.model_dump_json())
        last = self._watch(self._child, timeout_s, over, tell)
        if last.spent or not last.finished:
            self.close()
        if last.stale:
            return self.run(request, timeout_s, over, tell)
        if _is_worth_guarding(request, last) and not over.is_set():
            guarded = request.model_copy(update={"guarded": True})
            again = self.run(guarded, timeout_s - (time.monotonic() - started), over, tell)
            # The crash stands, whatever comes of looking into it.
            if any(finding.cause == "compile" for finding in again.findings):
                return again
        found = last.found + PartialResult(timings={"total": time.monotonic() - started})
        if found.findings and shutil.disk_usage(self._folder).free < LEAST_FREE_BYTES:
            # A tool that cannot write fails in ways that look like its own.
            full = Finding("lab", "the worker's disk is full")
            return found.model_copy(update={"findings": [full]})
        return found

    def close(self) -> None:
        if self._child:
            self._child.kill()

    def _start(self) -> None:
        self.close()
        self.failure, began = None, time.monotonic()
        try:
            self._child = child = self._spawn()
        except OSError as error:
            self._fail(str(error), began)
            return
        watch = Stopwatch()
        try:
            while watch.ran_s < START_S:
                if message := child.receive(LOOK_S):
                    self._loaded_bytes = child.resident_bytes()
                    self.loaded = ToolchainInfo.model_validate_json(message)
                    return
                watch.look(stopped=False)
            ending = f"\nit was still loading after {START_S} s"
        except EOFError:
            if -(status := child.exit_status()) in OUTSIDE_SIGNALS:
                time.sleep(1)
                return
            ending = "" if status > 0 else f"\nit {describe_exit(status)}"
        child.kill()
        self._fail(transcript.tail(child.log) + ending, began)

    def _spawn(self) -> ChildProcess:
        if self.entry is None:
            return ChildProcess(sys.executable, self._folder, self._environment)
        self._linked = self._modules()
        links = self._folder / "links" / self.name
        environment = environment_for(self.entry, links, self._environment)
        return ChildProcess(str(self.entry.python), self._folder, environment)

    def _modules(self) -> set[str]:
        checkout = self.entry.manifest.checkout if self.entry else None
        return modules_of(checkout) if checkout else set()

    def _fail(self, log: str, began: float) -> None:
        cause = log.strip().rpartition("\n")[2]
        if self.entry or self.loaded:
            # An extra of oprig's would not reach a toolchain that was added.
            cause = cause.partition("; install oprig")[0]
            places = [f", in {Path(file).resolve()}:{n}" for file, n in PLACE.findall(log)[-1:]]
            reason = f"the toolchain `{self.name}` does not load ({cause}{''.join(places)})"
        else:
            reason = f"the toolchain does not load ({cause}); {how_to_install('worker')}"
        self.failure = LoadFailure(one_line(reason), log, began)

    def _watch(
        self, child: ChildProcess, timeout_s: float, over: threading.Event, tell: Report
    ) -> Progress:
        last, watch, heard_s = Progress(), Stopwatch(), 0.0
        while not (last.finished or over.is_set()):
            try:
                update = child.receive(max(0, min(LOOK_S, timeout_s - watch.ran_s)))
            except EOFError:
                log = transcript.tail(self.job_folder.log)
                death = explain_death(child.exit_status(), last.stage, log)
                return Progress(stage=last.stage, found=last.cut_short(death))
            watch.look(stopped=not update and child.stopped())
            if update:
                last, heard_s = Progress.model_validate_json(update), watch.ran_s
                if not last.finished:
                    tell(last)
            if not last.finished and watch.ran_s >= timeout_s:
                late = last.timed_out(watch.ran_s - heard_s, timeout_s)
                return Progress(found=last.cut_short(late))
            if not update and (reason := self._reason_to_stop(child, last.stage, watch)):
                return Progress(found=last.cut_short(reason))
        if watch.paused_s < LONGEST_LOOK_S:
            return last
        # The toolchain times its tools by a clock that ran on.
        paused = Finding("lab", f"the worker was paused for {watch.paused_s:.0f} s")
        findings = [
            paused if {f.cause, f.kind} & {"timeout", "out_of_time"} else f
            for f in last.found.findings
        ]
        found = last.found.model_copy(update={"findings": findings})
        return last.model_copy(update={"found": found})

    def _reason_to_stop(
        self, child: ChildProcess, stage: Stage, watch: Stopwatch
    ) -> Finding | None:
        if watch.stopped_s >= LONGEST_STOP_S:
            return Finding("lab", f"the toolchain was paused in the stage {stage}, and stayed so")
        if child.resident_bytes() > self._memory_limit_mib * MIB:
            limit = f"this worker's {self._memory_limit_mib:,} MiB (--memory-limit-mib)"
            if self._loaded_bytes > self._memory_limit_mib * MIB:
                return Finding("lab", f"the toolchain alone needs more than {limit}")
            # Another attempt would only grow as large.
            message = f"the job is too large: the stage {stage} needs more than {limit}"
            return Finding("invalid_job", message)
        return None


def _is_worth_guarding(request: JobRequest, last: Progress) -> bool:
    """A crash of the compiler takes with it all that could name the layer."""
    crashed = last.stage == "compile" and any(one.cause == "compile" for one in last.found.findings)
    job = request.job
    wants_layer = job.get("diagnose", True) and not (job.get("xfail") or job.get("explain"))
    return bool(crashed and not last.finished and wants_layer and not request.guarded)
