"""The supervisor sends a request, and the toolchain reports its progress before each stage."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from oprig.job.limits import Limits
from oprig.protocol.findings import Cause, Finding
from oprig.protocol.records import Offer
from oprig_workers.hardware.description import KnownBoard
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.shares import SharesOffered

Stage = Literal[
    "prepare", "reference", "quantize", "compile", "load", "run", "judge", "second_opinion"
]

# Whose fault it is when the process dies in a stage.
CRASH_CAUSES: dict[Stage, Cause] = {
    "prepare": "internal",
    "reference": "invalid_job",
    "quantize": "compile",
    "compile": "compile",
    "load": "run",
    "run": "run",
    "judge": "internal",
    "second_opinion": "internal",
}


def out_of_time(stage: Stage, samples_done: int, spent_s: float, limit_s: float) -> Finding | None:
    """Returns None if the model is to blame: its compile, or one run of `spent_s`, was too slow."""
    if stage != "judge" and not (stage == "run" and samples_done and spent_s < limit_s / 2):
        return None
    done = f"it had judged {samples_done:,} samples" if samples_done else "it was still judging"
    said = f"oprig itself ran out of time: after {limit_s:g} s (timeout_s), {done}"
    return Finding("internal", f"{said}. Raise `timeout_s`, or give fewer samples", "out_of_time")


class JobRequest(BaseModel):
    job: dict[str, Any]
    limits: Limits
    offers: list[Offer]
    """Runners that are withdrawn are left out."""
    board: KnownBoard | None = None
    submitted_at: float | None = None
    """This is on the clock of `time.monotonic`, which the two processes share."""
    guarded: bool = False
    """The job has crashed a compiler before. Vela then gets a process of its own."""


class Progress(BaseModel):
    """The supervisor holds the latest, so a crash loses only its own stage."""

    model_config = ConfigDict(frozen=True)

    stage: Stage = "prepare"
    samples_done: int | None = None
    tries: int = 0
    """A diagnosis has begun this many other jobs."""
    shares: SharesOffered | None = None
    found: PartialResult = PartialResult()
    finished: bool = False
    spent: bool = False
    """The process has grown too large, or is in doubt, and should take no other job."""
    stale: bool = False
    """The toolchain was edited since the process loaded it, so the job was not begun."""

    def timed_out(self, spent_s: float, limit_s: float) -> Finding:
        """`spent_s` is the time since this was sent."""
        ours = out_of_time(self.stage, self.samples_done or 0, spent_s, limit_s)
        said = f"still in the stage {self.stage} after {limit_s:g} s (timeout_s)"
        return ours or Finding("timeout", said)

    def cut_short(self, reason: Finding) -> PartialResult:
        if self.stage == "second_opinion":
            # This stage only diagnoses. The verdict is known by then, and nothing may outrank it.
            return self.found + PartialResult(
                notes=[f"The second run did not finish: {reason.message}."]
            )
        return self.found + PartialResult(findings=[reason])
