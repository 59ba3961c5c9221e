"""What the service says of its jobs, runs, workers and targets."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from oprig.job.criteria import Xfail
from oprig.job.fields import Answer
from oprig.job.targets import Executed
from oprig.job.toolchains import DEFAULT
from oprig.protocol.findings import Cause
from oprig.protocol.result import Result, Verdict

State = Literal["queued", "running", "done", "cancelled"]
FINISHED: tuple[State, ...] = ("done", "cancelled")
Outcome = Literal["reported", "lab", "interrupted", "cancelled"]
STAGES = {
    "prepare": "preparing",
    "reference": "computing the reference",
    "quantize": "quantizing",
    "compile": "compiling",
    "load": "loading the program",
    "run": "running",
    "judge": "judging",
    "second_opinion": "running diagnostics",
}


def fails_build(verdict: str | None, job: Mapping[str, Any]) -> bool:
    """A `fail` does, and a strict `xpass`. Only for an `xpass` is the job looked at."""
    return verdict == "fail" or (verdict == "xpass" and Xfail.parse(job["xfail"]).strict)


class Attempt(Answer):
    number: int
    worker: str
    started_at: datetime
    finished_at: datetime | None = None
    outcome: Outcome | None = None
    """`lab` is a fault of ours that counts towards three; `interrupted`, a stop of the service."""
    message: str | None = None


class JobProgress(Answer):
    """How far running jobs are. It is a few seconds old at most."""

    stage: str
    """Such as `compile` or `run`. Of several jobs, the one that most are in."""
    samples_done: int = 0
    samples: int = 0
    """0 unless a data set is being run."""

    def __str__(self) -> str:
        if self.samples:
            return f"running {self.samples_done:,} of {self.samples:,} samples"
        return STAGES.get(self.stage, self.stage)


class JobRecord(Answer):
    id: str
    name: str
    labels: dict[str, str]
    state: State
    target: str
    """The canonical target. With `name` and `scheme` it identifies a case across runs."""
    scheme: str
    toolchain: str = DEFAULT
    """The one that the job names."""
    run_id: str | None = None
    created_at: datetime
    finished_at: datetime | None = None
    waiting: str | None = None
    """Why a queued job cannot start: no worker is live, or none has its runner."""
    progress: JobProgress | None = None
    """Only while it runs."""
    job: dict[str, Any]
    attempts: list[Attempt] = Field(default_factory=list)
    result: Result | None = None

    @property
    def case(self) -> tuple[str, str, str]:
        return self.name, self.target, self.scheme

    @property
    def verdict(self) -> Verdict | None:
        return self.result.verdict if self.result else None

    @property
    def cause(self) -> Cause | None:
        return self.result.cause if self.result else None

    @property
    def outcome(self) -> str:
        """Such as `pass`, `fail/mismatch` or `cancelled`."""
        return "/".join(filter(None, [self.verdict, self.cause])) or self.state

    @property
    def failed(self) -> bool:
        """Whether this should fail a build: a `fail`, or a strict `xpass`."""
        return fails_build(self.verdict, self.job)


class JobPage(Answer):
    jobs: list[JobRecord]
    next_cursor: str | None = None


class RunSummary(Answer):
    id: str
    name: str | None
    labels: dict[str, str]
    state: State
    created_at: datetime
    finished_at: datetime | None = None
    total: int
    counts: dict[Verdict, int]
    states: dict[State, int]
    waiting: str | None = None
    progress: JobProgress | None = None
    """That of its running jobs together."""


class RunRecord(RunSummary):
    jobs: list[JobRecord]
    next_cursor: str | None = None


class RunPage(Answer):
    runs: list[RunSummary]
    next_cursor: str | None = None


class Offer(Answer):
    """A runner that a worker has for a family of targets, or the reason why it has not."""

    family: str
    runner: str
    executes: Executed
    reason: str | None = None
    configurations: list[str] | None = None
    """The only ones that it takes, each like `ethos-u55-128/Shared_Sram`."""
    lacks: dict[str, str] = Field(default_factory=dict)
    """Each format of program that it does not take, with the reason. An op or a graph is `pte`."""
    withdrawn: dict[str, str] = Field(default_factory=dict)
    """Those that it has stopped taking, each with the reason."""
    toolchain: str = DEFAULT
    warm: bool = True
    """Whether the worker has that toolchain loaded."""


class WorkerRecord(Answer):
    id: str
    host: str = ""
    pid: int
    offers: list[Offer]
    versions: dict[str, str]
    """Those of its default toolchain."""
    toolchains: dict[str, dict[str, str]] = Field(default_factory=dict)
    """The versions of each that it offers, by name."""
    job_id: str | None = None


class Line(Answer):
    """The queued jobs that ask the same of a worker."""

    family: str
    configuration: str
    runners: list[str]
    format: str = "pte"
    toolchain: str = DEFAULT
    queued: int
    waiting: str | None = None
    """Why no live worker can take them."""


class WorkerList(Answer):
    workers: list[WorkerRecord]
    queue: list[Line] = Field(default_factory=list)


class RunnerStatus(Answer):
    name: str
    executes: Executed
    available: bool
    """For an op, a graph or a `.pte`."""
    reason: str | None = None
    no_tflite: str | None = None
    """Why it takes no `.tflite`, or null if it does."""


class TargetRecord(Answer):
    name: str
    aliases: list[str]
    macs: list[int]
    integer_only: bool
    runners: list[RunnerStatus]


class TargetList(Answer):
    targets: list[TargetRecord]


class Health(Answer):
    status: Literal["ok", "stalled"] = "ok"
    version: str
    workers: int
    """How many are live."""
    queue_still_s: float = 0
    """For how long jobs have waited while no worker was at work."""
    reason: str | None = None
    """Why the queue is stalled."""
