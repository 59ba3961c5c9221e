"""A result in the making. The supervisor holds the latest, so a crash loses only its own stage."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from oprig.job.limits import Limits
from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.targets import Executed
from oprig.protocol.records import Offer
from oprig.protocol.result import (
    Blame,
    Cause,
    CrossCheck,
    Delegation,
    Explanation,
    Output,
    Performance,
    Result,
)
from oprig.rules.verdict import Finding, conclude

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


class Stop(Exception):
    """Ends a job early, with this finding."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.finding = Finding(cause, message)


class Order(BaseModel):
    """What the supervisor sends the toolchain."""

    job: dict[str, Any]
    limits: Limits
    offers: list[Offer]
    """Without the runners that are withdrawn."""


class Draft(BaseModel):
    stage: Stage = "prepare"
    finished: bool = False
    spent: bool = False
    """The process has grown too large, or is in doubt, and should take no other job."""
    stale: bool = False
    """The toolchain was edited since the process loaded it, so the job was not begun."""
    cached: bool = False
    findings: list[Finding] = Field(default_factory=list)
    success: str = ""
    runner: str | None = None
    executed: Executed = "nothing"
    blame: Blame | None = None
    cross_check: CrossCheck | None = None
    explanation: Explanation | None = None
    recipe: Recipe | None = None
    outputs: list[Output] = Field(default_factory=list)
    delegation: Delegation | None = None
    performance: Performance | None = None
    timings: dict[str, float] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)

    def cut_short(self, reason: Finding) -> None:
        if self.stage == "second_opinion":
            # The verdict is known by then, and nothing may outrank it.
            self.notes.append(f"The second run did not finish: {reason.message}.")
        else:
            self.findings.append(reason)

    def conclude(self, job: Job, versions: dict[str, str], artifacts: dict[str, str]) -> Result:
        if not (self.findings or self.success):
            # A pass has to be earned: it is never what is left when nothing was said.
            self.findings.append(Finding("internal", f"the job stopped in the stage {self.stage}"))
        own = {"stage", "finished", "spent", "stale"}
        details = {name: value for name, value in self if name not in own}
        return conclude(job, **details, versions=versions, artifacts=artifacts)
