"""Defines what the service says of its jobs, runs, workers and targets."""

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
    """A `fail` fails a build, and so does a strict `xpass`. Only for that is the job read."""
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
    """Says how far running jobs are. It is a few seconds old at most."""

    stage: str
    """An example is `compile`. Of several jobs, it is the stage that most are in."""
    samples_done: int = 0
    samples: int = 0
    """This is 0 unless a data set is being run."""
    tries: int = 0
    """A diagnosis has begun to compile and run this many parts or changes of the job."""

    def __str__(self) -> str:
        if self.samples:
            return f"running {self.samples_done:,} of {self.samples:,} samples"
        return STAGES.get(self.stage, self.stage) + (f", try {self.tries:,}" if self.tries else "")


class JobRecord(Answer):
    id: str
    name: str
    labels: dict[str, str]
    state: State
    target: str
    """This is the canonical target. With `name` and `scheme` it identifies a case across runs."""
    scheme: str
    toolchain: str = DEFAULT
    """The job names this toolchain."""
    run_id: str | None = None
    created_at: datetime
    finished_at: datetime | None = None
    waiting: str | None = None
    """This says why a queued job cannot start: no worker is live, or none has its runner."""
    progress: JobProgress | None = None
    """Only a running job has this."""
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
        """Returns a word such as `pass`, `fail/mismatch` or `cancelled`."""
        return "/".join(filter(None, [self.verdict, self.cause])) or self.state

    @property
    def failed(self) -> bool:
        """This is true if it should fail a build, as a `fail` or a strict `xpass` does."""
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
    """This adds up the progress of its running jobs."""


class RunRecord(RunSummary):
    jobs: list[JobRecord]
    next_cursor: str | None = None


class RunPage(Answer):
    runs: list[RunSummary]
    next_cursor: str | None = None


class Offer(Answer):
    """A worker offers a runner for a family of targets, or says why it cannot."""

    family: str
    runner: str
    executes: Executed
    reason: str | None = None
    configurations: list[str] | None = None
    """It takes only these boards, each like `ethos-u55-128/Shared_Sram` or `ethos-u55-128`."""
    lacks: dict[str, str] = Field(default_factory=dict)
    """It does not take these formats, each for its reason. An op or a graph counts as `pte`."""
    withdrawn: dict[str, str] = Field(default_factory=dict)
    """It has stopped taking these configurations, each for its reason."""
    toolchain: str = DEFAULT
    warm: bool = True
    """The worker has that toolchain loaded."""


class BoardRecord(Answer):
    """A worker was given this board. What it is, is null until it has first answered."""

    url: str
    name: str | None = None
    npu: str | None = None
    silicon: bool | None = None
    npu_hz: int | None = None
    trouble: str | None = None
    """It is out of service for this reason."""


class WorkerRecord(Answer):
    id: str
    host: str = ""
    pid: int
    offers: list[Offer]
    versions: dict[str, str]
    """Its default toolchain has these versions."""
    toolchains: dict[str, dict[str, str]] = Field(default_factory=dict)
    """Each toolchain that it offers has its versions here."""
    boards: list[BoardRecord] = Field(default_factory=list)
    job_id: str | None = None


class QueueLine(Answer):
    """Counts the queued jobs that ask the same of a worker."""

    family: str
    configuration: str
    runners: list[str]
    format: str = "pte"
    toolchain: str = DEFAULT
    queued: int
    waiting: str | None = None
    """This says why no live worker can take them."""


class WorkerList(Answer):
    workers: list[WorkerRecord]
    queue: list[QueueLine] = Field(default_factory=list)


class RunnerStatus(Answer):
    name: str
    executes: Executed
    available: bool
    """It takes an op, a graph or a `.pte`."""
    reason: str | None = None
    no_tflite: str | None = None
    """This says why it takes no `.tflite`, and is null if it does."""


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
    """This many workers are live."""
    queue_still_s: float = 0
    """Jobs have waited this long while no worker was at work."""
    reason: str | None = None
    """This says why the queue is stalled."""


class CallRecord(Answer):
    id: str
    state: State
    worker: str | None = None
    result: Result | None = None
    """Its `call` has the outputs, unless its verdict says what went wrong."""
