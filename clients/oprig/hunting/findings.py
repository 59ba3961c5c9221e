"""Which outcomes are findings, and which findings have one cause. Nothing here runs a job."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from oprig.hunting.ops import OPS
from oprig.job.fields import Answer
from oprig.job.ops import split_name
from oprig.protocol.result import Result
from oprig.rules.symptom import Symptom

FAMILIES = {op.name: op.family for op in OPS}
KINDS = {
    "mismatch": "wrong number",
    # A hunt sets no bound on the quantization error, so only a change of shape fails that check.
    "quantization": "wrong shape",
    "run": "fault at run time",
    "compile": "compiler crash",
}
OTHER_KINDS = {
    "timeout": "out of time",
    "budget": "too large for the board",
    "unsupported": "beyond oprig's simulator",
}
# Steps further back than these mostly just set the scene.
TELLING_STEPS = 2


class Outcome(Answer):
    kind: str
    symptom: Symptom | None = None
    """Only for a finding."""
    message: str = ""

    @classmethod
    def of(cls, result: Result, *, delegating: bool) -> "Outcome":
        symptom, message = Symptom.of(result), result.message
        if result.cause is None:
            on_cpu = delegating and result.executed == "kernels"
            return cls(kind="right, all on the CPU" if on_cpu else "right")
        if symptom is None or result.cause not in KINDS:
            return cls(kind=OTHER_KINDS.get(result.cause, result.cause), message=message)
        if symptom.noise:
            return cls(kind="rounding noise")
        if delegating and not symptom.delegated:
            return cls(kind="failed on the CPU", message=message)
        return cls(kind=KINDS[result.cause], symptom=symptom, message=message)


class Finding(Answer):
    number: int
    """Of the generated job that showed it."""
    job: dict[str, Any]
    symptom: Symptom
    message: str
    executed: str = "nothing"

    @property
    def ops(self) -> list[str]:
        return [split_name(step["op"])[0] for step in self.job["graph"]]

    @property
    def cause(self) -> Hashable:
        """A crash or a fault is known by what it said, and a wrong number by its last steps."""
        symptom = self.symptom
        if symptom.wording:
            return symptom.cause, symptom.wording
        families = [FAMILIES[step["op"]] for step in self.job["graph"]][-TELLING_STEPS:]
        return symptom.cause, symptom.blame, self.job["quantize"], *families


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Wrong numbers come first, and in each group the shortest graph."""
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (len(finding.ops), finding.number)):
        groups[finding.cause].append(finding)
    order = list(KINDS)
    return sorted(groups.values(), key=lambda group: order.index(group[0].symptom.cause))
