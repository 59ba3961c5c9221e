"""Each stage finds a part of a job's result, and the parts are added up."""

from collections import Counter
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from oprig.job.change import Change
from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.targets import Executed
from oprig.protocol.findings import Blame, Check, Finding
from oprig.protocol.programs import MemoryUse, ProgramSummary
from oprig.protocol.result import (
    CalibratedOn,
    CallOutputs,
    Compared,
    CrossCheck,
    Delegation,
    Explanation,
    KnownFault,
    Layer,
    Output,
    Performance,
    Result,
    SampleSummary,
    Screening,
)
from oprig.protocol.speed import Speed
from oprig.rules.symptom import IN_THE_LAYER
from oprig.rules.verdict import LONGEST_MESSAGE, conclude


class PartialResult(BaseModel):
    """Apart from the first six, the fields are those of a result."""

    model_config = ConfigDict(frozen=True)

    findings: list[Finding] = []
    completed: set[Check] = set()
    """These checks ran to their end."""
    success: str = ""
    """This is the message if the job has no finding. It says what was checked."""
    located: str = ""
    """This says where a mismatch begins, and is added to its message."""
    stopped_in: str = ""
    """A compile or a run has stopped in this layer, which is added to its message."""
    coarse_table: Layer | None = None
    """This layer's 16-bit table makes most of the quantization error."""
    notes: list[str] = []
    timings: dict[str, float] = {}
    artifacts: dict[str, str] = {}
    cached: bool = False
    calibrated_on: CalibratedOn | None = None
    recipe: Recipe | None = None
    delegation: Delegation | None = None
    performance: Performance | None = None
    speed: Speed | None = None
    memory: MemoryUse | None = None
    program: ProgramSummary | None = None
    runner: str | None = None
    missing_runners: list[str] = []
    executed: Executed = "nothing"
    compared: Compared = "nothing"
    outputs: list[Output] = []
    layers: list[Layer] = []
    samples: SampleSummary | None = None
    blame: Blame | None = None
    cross_check: CrossCheck | None = None
    explanation: Explanation | None = None
    known_fault: KnownFault | None = None
    way_out: Change | None = None
    advice: list[Change] = []
    screening: Screening | None = None
    call: CallOutputs | None = None

    def __add__(self, later: "PartialResult") -> "PartialResult":
        """Findings, notes, advice and timings add up. Anything else of `later` replaces the old."""
        timings = Counter(self.timings)
        timings.update(later.timings)
        sums = {
            "findings": self.findings + later.findings,
            "completed": self.completed | later.completed,
            "notes": self.notes + later.notes,
            "advice": self.advice + later.advice,
            "timings": {stage: round(seconds, 4) for stage, seconds in timings.items()},
        }
        said = {name: getattr(later, name) for name in later.model_fields_set}
        return self.model_copy(update=said | sums)

    def conclude(self, job: Job, versions: dict[str, str]) -> Result:
        # A pass has to be earned: it is never what is left when nothing was said.
        silence = [] if self.success else [Finding("internal", "the job stopped, and said nothing")]
        findings = [self._with_its_layer(finding, job) for finding in self.findings]
        details: dict[str, Any] = dict(self) | {"findings": findings or silence}
        del details["located"], details["stopped_in"], details["coarse_table"]
        return conclude(job, **details, versions=versions)

    def _with_its_layer(self, finding: Finding, job: Job) -> Finding:
        if self.located and finding.cause == "mismatch":
            return replace(finding, message=f"{finding.message}; {self.located}")
        has_stopped = finding.cause in ("compile", "run") and not finding.kind
        if self.stopped_in and has_stopped and not job.op:
            layer = f"{IN_THE_LAYER}{self.stopped_in}"
            said = finding.message[: LONGEST_MESSAGE - len(layer)].rstrip(". \n")
            return replace(finding, message=said + layer)
        return finding
