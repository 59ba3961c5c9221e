"""The runner `none`."""

from oprig.job.targets import Family, served_by
from oprig_workers.runners.protocol import Execution, Launch
from oprig_workers.runners.vgf_tools import converter_missing


class CompileOnly:
    executes = served_by("none")
    formats = ("pte", "tflite")

    def missing(self, family: Family) -> str | None:
        return converter_missing() if family == "vgf" else None

    def objection(self, launch: Launch) -> str | None:
        return None

    def run(self, launch: Launch) -> Execution:
        return Execution([], notes=["Nothing was run, so no number was checked."])
