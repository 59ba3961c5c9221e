"""The supervisor sends an order, and the toolchain answers with its progress before each stage."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from oprig.job.limits import Limits
from oprig.protocol.findings import Cause, Finding
from oprig.protocol.records import Offer
from oprig_workers.messages.facts import Facts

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


class Order(BaseModel):
    job: dict[str, Any]
    limits: Limits
    offers: list[Offer]
    """Without the runners that are withdrawn."""
    submitted_at: float | None = None
    """On the clock of `time.monotonic`, which the two processes share."""


class Progress(BaseModel):
    """The supervisor holds the latest, so a crash loses only its own stage."""

    model_config = ConfigDict(frozen=True)

    stage: Stage = "prepare"
    samples_done: int | None = None
    facts: Facts = Facts()
    finished: bool = False
    spent: bool = False
    """The process has grown too large, or is in doubt, and should take no other job."""
    stale: bool = False
    """The toolchain was edited since the process loaded it, so the job was not begun."""

    def cut_short(self, reason: Finding) -> Facts:
        if self.stage == "second_opinion":
            # The verdict is known by then, and nothing may outrank it.
            return self.facts + Facts(notes=[f"The second run did not finish: {reason.message}."])
        return self.facts + Facts(findings=[reason])
