"""The runners that walk a program on the host, and give its delegates to a simulator."""

from collections.abc import Mapping
from dataclasses import dataclass

from oprig.targets import Executed, Family, served_by
from oprig_simulators import Unsupported, tosa, tosa_reference
from oprig_workers.programs.delegates import RunTosa, run_ethos_u, run_tosa
from oprig_workers.programs.pte import Delegate
from oprig_workers.programs.slot import Slot
from oprig_workers.programs.walker import walk
from oprig_workers.runners.protocol import Execution, Launch
from oprig_workers.runners.vgf_tools import converter_missing


@dataclass(frozen=True)
class Simulated:
    executes: Mapping[Family, Executed]
    tosa_simulator: RunTosa
    before_back_end: bool
    """Run the TOSA graph that a delegate was compiled from, and not the delegate."""

    def missing(self, family: Family) -> str | None:
        return converter_missing() if family == "vgf" else None

    def objection(self, launch: Launch) -> str | None:
        blobs = (d.blob for d in launch.program.delegates if d.backend != "TOSABackend")
        if self.before_back_end and not all(blob in launch.tosa for blob in blobs):
            return "a program that was compiled elsewhere no longer holds its TOSA graph"
        return None

    def run(self, launch: Launch) -> Execution:
        def run_delegate(delegate: Delegate, arguments: list[Slot]) -> None:
            if delegate.backend == "TOSABackend":
                run_tosa(self.tosa_simulator, delegate.blob, arguments)
            elif self.before_back_end:
                run_tosa(self.tosa_simulator, launch.tosa[delegate.blob], arguments)
            elif delegate.backend == "EthosUBackend" and launch.memory:
                run_ethos_u(delegate.blob, arguments, launch.memory.fast_scratch)
            else:
                raise Unsupported(f"a delegate of {delegate.backend}")

        return Execution(walk(launch.program, launch.inputs, run_delegate))


NUMPY = Simulated(served_by("numpy"), tosa.run, before_back_end=False)
TOSA = Simulated(served_by("tosa"), tosa.run, before_back_end=True)
TOSA_REFERENCE = Simulated(served_by("tosa-reference"), tosa_reference.run, before_back_end=True)
