"""What a hunt is for, and the jobs that follow from that."""

from typing import Any, Literal

from oprig.hunting.generate import generate
from oprig.job.fields import Answer
from oprig.job.schemes import Scheme
from oprig.job.targets import read_target

# A poor quantization is no compiler's fault.
TOLERANCE = {"frobenius": None, "cosine": None}
TIMEOUT_S = 120


class Brief(Answer):
    target: str
    seed: int
    scheme: Literal[Scheme, "float"] | None = None
    """By default int8, with every other job in floats where the target has both."""

    def job(self, number: int) -> dict[str, Any]:
        scheme = self._scheme(number)
        return {
            "name": f"hunt-{self.seed}-{number}",
            **generate(self.seed, number),
            "target": self.target,
            "quantize": scheme != "float" and scheme,
            "tolerance": TOLERANCE,
            "expect": {"delegates": "any"},
            "timeout_s": TIMEOUT_S,
        }

    def _scheme(self, number: int) -> str:
        if self.scheme:
            return self.scheme
        target = read_target(self.target)
        if target.profiles == ("FP",) or target.family == "portable":
            return "float"
        return "int8" if target.integer_only or number % 2 == 0 else "float"
