"""Decides which outcomes are findings, and which share a cause. Nothing here runs a job."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from oprig.diagnosis.patterns import contains, op_group, plain_op, signature_of
from oprig.job.draw import GraphPattern
from oprig.job.fields import Answer
from oprig.job.ops import split_name
from oprig.protocol.result import Result
from oprig.rules.symptom import Symptom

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
# No compiler for an NPU promises to take such a graph.
UNKNOWN_SHAPE = "GuardOnDataDependentSymNode"
ON_THE_CPU = ("right, all on the CPU", "failed on the CPU")
# One message can have several causes, but most have one. So only this many of its jobs are cut.
MOST_CUT_PER_MESSAGE = {"compile": 2, "quantization": 3, "run": 3}


class HuntOutcome(Answer):
    kind: str
    symptom: Symptom | None = None
    """Only a finding has a symptom."""
    message: str = ""
    on_cpu: list[str] = Field(default_factory=list)
    """These ops of the graph stayed on the CPU."""
    new_branches: dict[str, list[int]] = Field(default_factory=dict)
    """No earlier job took these branches. They are listed by the file of their pass."""

    @classmethod
    def of(cls, result: Result, pattern: GraphPattern, *, delegating: bool) -> "HuntOutcome":
        outcome = cls._of(result, delegating=delegating)
        host_ops = result.delegation.host_ops if result.delegation and delegating else []
        left = {plain_op(host.op) for host in host_ops}
        ops = {part.ops[0] for part in pattern}
        on_cpu = sorted(ops if outcome.kind in ON_THE_CPU else ops & left)
        return outcome.model_copy(update={"on_cpu": on_cpu})

    @classmethod
    def _of(cls, result: Result, *, delegating: bool) -> "HuntOutcome":
        symptom, message = Symptom.of(result), result.message
        if result.cause is None:
            on_cpu = delegating and result.executed == "kernels"
            return cls(kind=ON_THE_CPU[0] if on_cpu else "right")
        if symptom is None or result.cause not in KINDS:
            return cls(kind=OTHER_KINDS.get(result.cause, result.cause), message=message)
        if message.startswith(UNKNOWN_SHAPE):
            return cls(kind="a shape that depends on the data", message=message)
        if symptom.noise:
            return cls(kind="rounding noise")
        if delegating and not symptom.delegated and not symptom.rewritten:
            return cls(kind=ON_THE_CPU[1], message=message)
        return cls(kind=KINDS[result.cause], symptom=symptom, message=message)


class HuntFinding(Answer):
    number: int
    """The generated job of this number showed it."""
    toolchain_names: list[str] = Field(default_factory=lambda: [""])
    """That job failed in this way on these toolchains. `job` names the first."""
    job: dict[str, Any]
    pattern: GraphPattern
    symptom: Symptom
    message: str
    executed: str = "nothing"
    known_as: str | None = None
    known_pattern: GraphPattern | None = None

    @property
    def patterns(self) -> list[GraphPattern]:
        """Another job with one of these patterns may meet the same fault as this shrunk one."""
        # A crash's message says whether the scheme matters.
        own = signature_of(self.pattern, ["16a8w"] if self.symptom.wording else [])
        return [self.known_pattern, own] if self.known_pattern else [own]

    @property
    def key(self) -> str:
        return f"{self.number} {self.toolchain_names[0]}".strip()

    @property
    def ops(self) -> list[str]:
        return [split_name(node["op"])[0] for node in self.job["graph"]]

    def fails_as(self, other: "HuntFinding") -> bool:
        return (self.symptom, self.toolchain_names) == (other.symptom, other.toolchain_names)

    def covers(self, other: "HuntFinding") -> bool:
        """Says whether the other has this shrunk finding's pattern, and fails in the same way."""
        return self.fails_as(other) and any(
            contains(other.pattern, pattern) for pattern in self.patterns
        )


@dataclass
class Group:
    core: HuntFinding
    numbers: list[int] = field(default_factory=list)
    """These are the numbers of all the jobs that showed it."""


def group_for(finding: HuntFinding, groups: Iterable[Group]) -> Group | None:
    """Returns None if the finding is like no other, and so is worth shrinking."""
    alike = [group for group in groups if group.core.fails_as(finding)]
    covering = next((group for group in alike if group.core.covers(finding)), None)
    unknown = [group for group in alike if not group.core.known_as]
    enough = len(unknown) >= MOST_CUT_PER_MESSAGE.get(finding.symptom.cause, math.inf)
    return covering or (unknown[0] if enough else None)


def merged(groups: Iterable[Group]) -> list[Group]:
    """Each group has the shortest graph of its members. Wrong numbers come first."""

    def size(group: Group) -> tuple[int, int, int]:
        pattern = signature_of(group.core.pattern)
        return len(pattern), sum(len(part.traits) for part in pattern), group.core.number

    kept: list[Group] = []
    for group in sorted(groups, key=size):
        if same := next((other for other in kept if _one_cause(other.core, group.core)), None):
            same.numbers = sorted({*same.numbers, *group.numbers})
        else:
            kept.append(Group(group.core, sorted(group.numbers)))
    return sorted(kept, key=lambda group: list(KINDS).index(group.core.symptom.cause))


def _one_cause(smaller: HuntFinding, other: HuntFinding) -> bool:
    """A crash is also known by its message, if it ends in the same kind of node."""
    last = {op_group(finding.pattern[-1].ops[0]) for finding in (smaller, other)}
    told = smaller.symptom.wording and smaller.fails_as(other) and len(last) == 1
    if smaller.known_as or other.known_as:
        return (smaller.known_as, smaller.toolchain_names) == (
            other.known_as,
            other.toolchain_names,
        )
    return bool(told) or smaller.covers(other)
