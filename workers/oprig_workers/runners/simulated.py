"""These runners interpret a program on the host, and give its delegates to a simulator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oprig.job.targets import Executed, Family, served_by
from oprig_simulators import MemoryFault, SimulatorError, Unsupported, ethosu, tosa, tosa_reference
from oprig_workers.programs.delegates import (
    RunTosa,
    largest_tensor,
    load_tosa,
    run_ethos_u,
    run_ethos_u_samples,
    run_tosa,
    run_tosa_samples,
)
from oprig_workers.programs.groups import Groups
from oprig_workers.programs.program import Delegate
from oprig_workers.runners.protocol import Execution, Launch, RunnerSession
from oprig_workers.runners.sessions import RunOne, SampleBySample
from oprig_workers.targets.vgf import converter_missing
from oprig_workers.tensors.arrays import Array


@dataclass(frozen=True)
class Simulated:
    executes: Mapping[Family, Executed]
    tosa_simulator: RunTosa
    runs_tosa_graph: bool
    """If set, it runs the TOSA graph that a delegate was compiled from, and not the delegate."""

    @property
    def formats(self) -> tuple[str, ...]:
        return ("pte",) if self.runs_tosa_graph else ("pte", "tflite")

    def missing(self, family: Family) -> str | None:
        return converter_missing() if family == "vgf" else None

    def objection(self, launch: Launch) -> str | None:
        blobs = (d.blob for d in launch.program.delegates if d.backend != "TOSABackend")
        if self.runs_tosa_graph and not all(blob in launch.tosa for blob in blobs):
            return "a program that was compiled elsewhere no longer holds its TOSA graph"
        return None

    def open(self, launch: Launch) -> RunnerSession:
        program, simulators = launch.program, _Simulators(self, launch)

        if not launch.carries_state:
            return _Unordered(Groups(program.start_groups(simulators), simulators.elements))

        def load() -> RunOne:
            run = program.start(simulators)
            return lambda inputs: Execution(run(inputs))

        return SampleBySample(load)


@dataclass(frozen=True)
class _Unordered:
    """Each sample gets blank memory, so that a read of what nothing wrote still shows."""

    groups: Groups[Sequence[Array], list[Array]]

    def run(self, batch: Sequence[list[Array]]) -> Iterator[Execution]:
        return map(Execution, self.groups.map(batch))

    def reset(self) -> None:
        """No sample leaves anything behind."""

    close = reset


@dataclass(frozen=True)
class _Simulators:
    runner: Simulated
    launch: Launch
    _streams: dict[Delegate, ethosu.Session] = field(default_factory=dict)

    def count_inputs(self, delegate: Delegate) -> int:
        graph = self._graph_of(delegate)
        return len((self._session(delegate).network if graph is None else load_tosa(graph)).inputs)

    def run(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        if (graph := self._graph_of(delegate)) is not None:
            run_tosa(self.runner.tosa_simulator, graph, arguments)
        else:
            run_ethos_u(self._session(delegate), arguments)

    def run_samples(self, delegate: Delegate, arguments: Sequence[Array]) -> None:
        if (graph := self._graph_of(delegate)) is None:
            run_ethos_u_samples(self._session(delegate), arguments)
        elif self.runner.tosa_simulator is _run_loaded:
            run_tosa_samples(graph, arguments)
        else:
            raise Unsupported("several samples at once on the reference model")

    def elements(self) -> int:
        """A stream's tensors lie in the program's RAM, and a TOSA graph's do not."""
        program = self.launch.program
        graphs = map(self._graph_of, program.delegates) if program.format == "pte" else ()
        ram = sum(part.bytes for part in program.ram_parts(taking_turns=True) if not part.estimated)
        return max([ram // 4, *map(largest_tensor, filter(None, graphs))])

    def _session(self, delegate: Delegate) -> ethosu.Session:
        """It keeps the plan of its command stream from one sample to the next, and no state."""
        if delegate not in self._streams:
            assert self.launch.memory is not None
            size = self.launch.memory.fast_scratch
            self._streams[delegate] = ethosu.Session(delegate.blob, fast_scratch_size=size)
        return self._streams[delegate]

    def _graph_of(self, delegate: Delegate) -> bytes | None:
        if delegate.backend == "TOSABackend":
            return delegate.blob
        if self.runner.runs_tosa_graph:
            return self.launch.tosa[delegate.blob]
        if delegate.backend == "EthosUBackend" and self.launch.memory:
            return None
        raise Unsupported(f"a delegate of {delegate.backend}")


def _run_loaded(blob: bytes, inputs: Sequence[Array]) -> list[Array]:
    return tosa.run(load_tosa(blob), inputs)


NUMPY = Simulated(served_by("numpy"), _run_loaded, runs_tosa_graph=False)
TOSA = Simulated(served_by("tosa"), _run_loaded, runs_tosa_graph=True)
TOSA_REFERENCE = Simulated(served_by("tosa-reference"), tosa_reference.run, runs_tosa_graph=True)


def check_reads(numpy: RunnerSession, inputs: list[Array]) -> list[str]:
    """A runner that cannot watch its memory has `numpy` run the sample too. Returns notes."""
    numpy.reset()
    return _check_next(numpy, inputs)


def _check_next(numpy: RunnerSession, inputs: list[Array]) -> list[str]:
    try:
        list(numpy.run([inputs]))
    except MemoryFault:
        raise
    except SimulatorError as error:
        return [f"Reads of unwritten memory were not ruled out, as `numpy` stops: {error}."]
    return []


@dataclass
class WithCheckedReads:
    """`numpy` runs each sample first, so a board never gets one that strays from its memory."""

    device: RunnerSession
    numpy: RunnerSession
    _notes: list[str] = field(default_factory=list)

    def run(self, batch: Sequence[list[Array]]) -> Iterator[Execution]:
        sound, fault = 0, None
        try:
            for inputs in batch:
                self._notes = self._notes or _check_next(self.numpy, inputs)
                sound += 1
        except MemoryFault as error:
            fault = error
        for execution in self.device.run(batch[:sound]) if sound else ():
            yield replace(execution, notes=[*execution.notes, *self._notes])
        if fault:
            raise fault

    def reset(self) -> None:
        self.numpy.reset()
        self.device.reset()

    def close(self) -> None:
        self.device.close()
