"""The runner `none` runs nothing, so its jobs are only compiled."""

from oprig.job.targets import Family, served_by
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.runners.sessions import SampleBySample
from oprig_workers.targets.vgf import converter_missing


class CompileOnly:
    executes = served_by("none")
    formats = ("pte", "tflite")

    def missing(self, family: Family) -> str | None:
        return converter_missing() if family == "vgf" else None

    def objection(self, launch: Launch) -> str | None:
        return None

    def open(self, launch: Launch) -> RunnerSession:
        nothing = Execution([], notes=["Nothing was run, so no number was checked."])
        return SampleBySample(lambda: lambda inputs: nothing)
