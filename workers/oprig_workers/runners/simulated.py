"""The runners that walk a program on the host, and give its delegates to a simulator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from oprig.job.targets import Executed, Family, served_by
from oprig_simulators import SimulatorError, Unsupported, ethosu, tosa, tosa_reference
from oprig_workers.cases.arrays import Array
from oprig_workers.programs.delegates import RunTosa, load_tosa, run_ethos_u, run_tosa
from oprig_workers.programs.program import Delegate, UnwrittenRead
from oprig_workers.runners.protocol import Execution, Launch
from oprig_workers.runners.vgf_tools import converter_missing


@dataclass(frozen=True)
class Simulated:
    executes: Mapping[Family, Executed]
    tosa_simulator: RunTosa
    before_back_end: bool
    """Run the TOSA graph that a delegate was compiled from, and not the delegate."""

    @property
    def formats(self) -> tuple[str, ...]:
        return ("pte",) if self.before_back_end else ("pte", "tflite")

    def missing(self, family: Family) -> str | None:
        return converter_missing() if family == "vgf" else None

    def objection(self, launch: Launch) -> str | None:
        blobs = (d.blob for d in launch.program.delegates if d.backend != "TOSABackend")
        if self.before_back_end and not all(blob in launch.tosa for blob in blobs):
            return "a program that was compiled elsewhere no longer holds its TOSA graph"
        return None

    def run(self, launch: Launch) -> Execution:
        return self.start(launch)(launch.inputs)

    def start(self, launch: Launch) -> Callable[[list[Array]], Execution]:
        session = launch.program.start(_Simulators(self, launch))
        return lambda inputs: Execution(session(inputs))


@dataclass(frozen=True)
class _Simulators:
    runner: Simulated
    launch: Launch

    def count_inputs(self, delegate: Delegate) -> int:
        graph = self._graph_of(delegate)
        return len((self._session(delegate).network if graph is None else load_tosa(graph)).inputs)

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        if (graph := self._graph_of(delegate)) is not None:
            run_tosa(self.runner.tosa_simulator, graph, arguments)
        else:
            run_ethos_u(self._session(delegate), arguments)

    def _session(self, delegate: Delegate) -> ethosu.Session:
        """It keeps the plan of its command stream from one sample to the next, and no state."""
        sessions: dict[Delegate, ethosu.Session] = self.launch.kept.setdefault(ethosu.Session, {})
        if delegate not in sessions:
            assert self.launch.memory is not None
            size = self.launch.memory.fast_scratch
            sessions[delegate] = ethosu.Session(delegate.blob, fast_scratch_size=size)
        return sessions[delegate]

    def _graph_of(self, delegate: Delegate) -> bytes | None:
        if delegate.backend == "TOSABackend":
            return delegate.blob
        if self.runner.before_back_end:
            return self.launch.tosa[delegate.blob]
        if delegate.backend == "EthosUBackend" and self.launch.memory:
            return None
        raise Unsupported(f"a delegate of {delegate.backend}")


def _run_loaded(blob: bytes, inputs: Sequence[Array]) -> list[Array]:
    return tosa.run(load_tosa(blob), inputs)


NUMPY = Simulated(served_by("numpy"), _run_loaded, before_back_end=False)
TOSA = Simulated(served_by("tosa"), _run_loaded, before_back_end=True)
TOSA_REFERENCE = Simulated(served_by("tosa-reference"), tosa_reference.run, before_back_end=True)


def check_reads(launch: Launch) -> list[str]:
    """For a runner that cannot watch its memory: walk the program too. Gives notes."""
    try:
        NUMPY.run(launch)
    except UnwrittenRead:
        raise
    except SimulatorError as error:
        return [f"Reads of unwritten memory were not ruled out, as `numpy` stops: {error}."]
    return []
