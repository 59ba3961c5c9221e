"""A result in the making. The supervisor holds the latest, so a crash loses only its own stage."""

from typing import Literal

from pydantic import BaseModel, Field

from oprig.job import Job
from oprig.result import Blame, Cause, CrossCheck, Delegation, Output, Performance, Result
from oprig.targets import Executed
from oprig.verdict import Finding, conclude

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


class Draft(BaseModel):
    stage: Stage = "prepare"
    finished: bool = False
    spent: bool = False
    """The process has grown too large, or is in doubt, and should take no other job."""
    findings: list[Finding] = Field(default_factory=list)
    success: str = ""
    runner: str | None = None
    executed: Executed = "nothing"
    blame: Blame | None = None
    cross_check: CrossCheck | None = None
    outputs: list[Output] = Field(default_factory=list)
    delegation: Delegation | None = None
    performance: Performance | None = None
    timings: dict[str, float] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)

    def conclude(self, job: Job, versions: dict[str, str], artifacts: dict[str, str]) -> Result:
        if not (self.findings or self.success):
            # A pass has to be earned: it is never what is left when nothing was said.
            self.findings.append(Finding("internal", f"the job stopped in the stage {self.stage}"))
        own = {"stage", "finished", "spent"}
        details = {name: value for name, value in self if name not in own}
        return conclude(job, **details, versions=versions, artifacts=artifacts)
