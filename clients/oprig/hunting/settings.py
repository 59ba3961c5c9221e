"""Holds a hunt's settings, and makes the jobs that follow from them."""

from typing import Any, Literal

from pydantic import Field

from oprig.job.draw import GraphPattern
from oprig.job.fields import Answer
from oprig.job.schemes import Scheme
from oprig.job.targets import read_target

# A poor quantization is no compiler's fault.
TOLERANCE = {"frobenius": None, "cosine": None}
TIMEOUT_S = 120


class Drawn(Answer):
    job: dict[str, Any]
    form: GraphPattern


class HuntSettings(Answer):
    target: str
    seed: int
    scheme: Literal[Scheme, "float"] | None = None
    """By default each job has its own, with every other one in floats where the target has both."""
    blocks: bool = False
    """The jobs are networks of real models' blocks, and not graphs of any ops."""
    toolchains: list[str] = Field(default_factory=list)
    """Each job runs on each. The first draws the jobs, and its coverage steers them."""

    @property
    def toolchain_names(self) -> list[str]:
        """An empty name stands for the workers' own toolchain."""
        return self.toolchains or [""]

    def drawing(self, first: int, count: int, steering: dict[str, Any]) -> dict[str, Any]:
        """Returns the job that draws these jobs."""
        scheme = "float" if read_target(self.target).profiles == ("FP",) else self.scheme
        draw = {"seed": self.seed, "first": first, "count": count, "blocks": self.blocks} | steering
        return on_toolchain(
            {
                "name": f"hunt-{self.seed}-draws-{first}",
                "draw": draw | ({} if scheme in (None, "float") else {"scheme": scheme}),
                "target": self.target,
                "quantize": scheme and scheme != "float" and scheme,
                "runner": "none",
            },
            self.toolchain_names[0],
        )

    def job(self, number: int, drawn: Drawn, toolchain: str) -> dict[str, Any]:
        settings = {"tolerance": TOLERANCE, "expect": {"delegates": "any"}, "timeout_s": TIMEOUT_S}
        return on_toolchain(
            {"name": f"hunt-{self.seed}-{number}"} | drawn.job | settings, toolchain
        )


def on_toolchain(job: dict[str, Any], toolchain: str) -> dict[str, Any]:
    return job | {"toolchain": toolchain} if toolchain else job
