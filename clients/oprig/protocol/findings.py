"""Lists what the judge can find, and which of a result's four checks each finding fails."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import ConfigDict

from oprig.job.criteria import FailureCause
from oprig.job.fields import Answer, describe_fields

ErrorCause = Literal["invalid_job", "no_runner", "unsupported", "lab", "internal"]
Cause = Literal[FailureCause, ErrorCause]
Check = Literal["numbers", "accuracy", "fit", "speed"]
Blame = Literal["lowering", "after_lowering"]


class Rule(NamedTuple):
    cause: Cause
    check: Check
    blame: Blame | None = None
    tolerable: bool = False
    """A wider tolerance may be offered for it."""


# By a finding's kind, or by its cause where it has no kind. Of one cause, the first is the root.
RULES: dict[str, Rule] = {
    "budget": Rule("budget", "fit"),
    "kernel": Rule("budget", "fit"),
    "latency": Rule("budget", "speed"),
    "cycles": Rule("budget", "speed"),
    "damaged": Rule("run", "numbers"),
    "alignment": Rule("run", "fit"),
    "run": Rule("run", "numbers"),
    "refused": Rule("run", "fit"),
    "rewrite": Rule("mismatch", "numbers", "lowering", tolerable=True),
    "layer": Rule("mismatch", "numbers", "lowering"),
    "last_layer": Rule("mismatch", "numbers", "lowering", tolerable=True),
    "output": Rule("mismatch", "numbers", tolerable=True),
    "bias": Rule("mismatch", "numbers", tolerable=True),
    "back_end": Rule("mismatch", "numbers", "after_lowering"),
    "cross_check": Rule("mismatch", "numbers"),
    "mismatch": Rule("mismatch", "numbers"),
    "shape": Rule("quantization", "accuracy"),
    "collapse": Rule("quantization", "accuracy"),
    "clipping": Rule("quantization", "accuracy"),
    "state": Rule("quantization", "accuracy"),
    "accuracy": Rule("quantization", "accuracy"),
    "frobenius": Rule("quantization", "accuracy", tolerable=True),
    "channel": Rule("quantization", "accuracy"),
    "quantization": Rule("quantization", "accuracy"),
    "accepted": Rule("accepted", "numbers"),
}
# A finding of this kind says that an input or an output cannot be quantized as the job asks.
FLOAT_IO = "float_io"


@dataclass(frozen=True)
class Finding:
    cause: Cause
    message: str
    kind: str | None = None
    """This names the rule that was broken, such as `layer` or `channel`."""

    __pydantic_config__ = ConfigDict(extra="allow", json_schema_extra=describe_fields)

    @classmethod
    def of(cls, kind: str, message: str) -> "Finding":
        return cls(RULES[kind].cause, message, kind)

    @property
    def rule(self) -> Rule | None:
        """Returns None for an error, and for a failure that belongs to none of the four checks."""
        return RULES.get(self.kind or self.cause) or RULES.get(self.cause)


class Checks(Answer):
    """Each is true or false, or null where it was not checked."""

    numbers: bool | None = None
    """The program computes what its reference does."""
    accuracy: bool | None = None
    """True needs classes and a gate. Any failure of quantization makes it false."""
    fit: bool | None = None
    """It fits the job's board, and its budgets of memory."""
    speed: bool | None = None
    """It is within the job's budgets of milliseconds and of cycles."""

    @classmethod
    def of(cls, findings: list[Finding], completed: set[Check]) -> "Checks":
        failed = {finding.rule.check for finding in findings if finding.rule}
        return cls(**{check: check not in failed for check in failed | completed})
