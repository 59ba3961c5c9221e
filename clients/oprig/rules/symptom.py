"""Two failures are the same one if they have the same symptom."""

import re
from collections.abc import Sequence

from oprig.job.fields import Answer
from oprig.protocol.findings import Blame, Cause
from oprig.protocol.result import Output, Result
from oprig.rules.verdict import FAILURES

# For the other causes, a message is all about the job's own numbers.
TOLD_BY_MESSAGE = ("compile", "run", "delegation")
WORDS_KEPT = 12
IN_THE_LAYER = "; it is in the layer "


class Symptom(Answer):
    cause: Cause
    wording: str = ""
    blame: Blame | None = None
    delegated: bool = True
    """This is false where all of it ran on the CPU."""
    rewritten: bool = False
    """The model is wrong before it is quantized."""
    noise: bool = False
    """Rounding could account for the mismatch."""

    @classmethod
    def of(cls, result: Result) -> "Symptom | None":
        """Returns None for a job that passed or got no verdict."""
        if result.cause is None or result.cause not in FAILURES:
            return None
        told = result.cause in TOLD_BY_MESSAGE or changes_shape(result.cause, result.outputs)
        return cls(
            cause=result.cause,
            wording=wording(result.message) if told else "",
            blame=result.blame if result.cause == "mismatch" else None,
            delegated=result.executed != "kernels",
            rewritten=any(output.rewritten for output in result.outputs),
            noise=result.cause == "mismatch" and is_noise(result.outputs),
        )

    def shown_by(self, other: "Symptom | None") -> bool:
        """A fault may come out from under noise as a graph is cut, but must not sink into it."""
        if other is None or (other.noise and not self.noise):
            return False
        same_side = self.blame == other.blame or (self.noise and not other.noise)
        mine = self.cause, self.wording, self.delegated, self.rewritten
        return same_side and mine == (other.cause, other.wording, other.delegated, other.rewritten)


def changes_shape(cause: Cause | None, outputs: Sequence[Output]) -> bool:
    """A changed shape is the quantizer's fault. Any other quantization failure is a poor fit."""
    errors = [output.quantization for output in outputs if output.quantization]
    return cause == "quantization" and any(error.float_shape is not None for error in errors)


def is_noise(outputs: Sequence[Output]) -> bool:
    wrong = [output for output in outputs if output.passed is False]
    return bool(wrong) and all(output.beyond_noise == 0 for output in wrong)


def wording(message: str) -> str:
    """Strips a message of what belongs to one graph: numbers, shapes, and the names of nodes."""
    message = message.partition(IN_THE_LAYER)[0]
    raised = re.match(r"\w+ in [\w.]+:", message)
    rest = message[raised.end() :] if raised else message
    rest = re.sub(r"\[[^\]]*\]|\([^)]*\)|\{[^}]*\}", " ", rest)
    words = [word for word in re.findall(r"[\w.]+", rest) if not re.search(r"\d|[a-z][_.]\w", word)]
    return " ".join([*([raised[0]] if raised else []), *words[:WORDS_KEPT]])
